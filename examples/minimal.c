// Runs a detector's tail, and prints the boxes that it keeps.
#include <stdio.h>
#include <winnow/winnow_c.h>

static winnow_value floats(const char* name, const int64_t extents[3], float* data) {
  return (winnow_value){name, .dtype = WINNOW_FLOAT32, .rank = 3, .extents = extents, .data = data};
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: example_minimal_c examples/tail.onnxtxt\n", stderr);
    return 2;
  }
  float boxes[] = {0, 0, 10, 10, 0, 1, 10, 11, 20, 20, 30, 30};
  float scores[] = {0.8f, 0.9f, 0.7f};
  const winnow_value inputs[] = {floats("boxes", (int64_t[]){1, 3, 4}, boxes),
                                 floats("scores", (int64_t[]){1, 1, 3}, scores)};

  winnow_session* session = NULL;
  winnow_outputs* outputs = NULL;
  winnow_error* error = NULL;
  winnow_status status = winnow_session_create(argv[1], NULL, &session, &error);
  if (status == WINNOW_OK) status = winnow_session_run(session, inputs, 2, NULL, &outputs, &error);
  if (status == WINNOW_OK) {
    const winnow_value* kept = winnow_outputs_get(outputs, 0);
    const float* box = kept->data;
    for (int64_t i = 0; i < kept->extents[0]; ++i, box += 4)
      printf("%g %g %g %g\n", box[0], box[1], box[2], box[3]);
  } else {
    fprintf(stderr, "%s\n", winnow_error_message(error));
  }
  winnow_error_release(error);
  winnow_outputs_release(outputs);
  winnow_session_release(session);
  return status == WINNOW_OK ? 0 : 1;
}
