// The machine's cards, the context that is current on each thread, and forked processes.
#pragma once

#include <string_view>

namespace gpusim {

// Whether `gpusim --card` names this defect.
bool card_has(std::string_view defect);

void require_device(int device);
int current_device();

// Starts the driver, and for most calls gives the current device a context, as the runtime does.
// Throws the error of a driver that cannot start.
void initialise_for(std::string_view call);

// Whether this process was forked from one that had started the driver. It takes no lock.
bool is_forked_child();

}  // namespace gpusim
