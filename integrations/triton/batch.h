#pragma once

#include <list>
#include <span>

#include "integrations/triton/request.h"

namespace winnow::triton {

// One run, of one request or of several that are joined along their first axis.
class Batch {
 public:
  // Joins the inputs. `gpu` is where the run's tensors may stay, or kHost.
  Batch(std::span<Request* const> requests, int gpu, Copier& copier);

  // Throws Failure also where the outputs cannot be cut into the requests' rows.
  void run(const winnow_session* session);

  // Starts to copy a request's rows of the outputs that it asks for.
  void deliver(Request& request, int64_t first_row);

  int64_t rows() const { return rows_; }

 private:
  winnow_value join(size_t input);
  Piece join_pieces(const std::vector<Piece>& pieces, winnow_dtype dtype);
  const winnow_value& output(std::string_view name) const;
  Piece serialize(std::span<const winnow_string> strings);

  std::span<Request* const> requests_;
  const int gpu_;
  Copier& copier_;
  int64_t rows_ = 0;
  std::vector<winnow_value> inputs_;
  Owned<winnow_outputs, winnow_outputs_release> outputs_;

  // What those point to.
  std::list<Shape> shapes_;
  std::list<std::vector<winnow_string>> strings_;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace winnow::triton
