winnow_layer(authoring USES winnow_graph)
target_link_libraries(winnow_authoring PRIVATE onnx)
winnow_precompile(winnow_authoring fmt/ranges.h onnx/onnx_pb.h core/errors.h core/dispatch.h
  graph/ir.h)
# Recipes are long expressions that run once, and the rest of the builder waits on libonnx. At this
# level g++ warns falsely about protobuf's headers.
target_compile_options(winnow_authoring PRIVATE "$<$<CONFIG:Release>:-Og;-Wno-maybe-uninitialized>")
