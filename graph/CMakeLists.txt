# ONNX's package file expects Protobuf to be found first.
find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(ONNX 1.22 CONFIG REQUIRED GLOBAL)

winnow_layer(graph USES winnow_core)
target_link_libraries(winnow_graph PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
# Loading spends its time inside protobuf, whose headers are slow to optimise.
target_compile_options(winnow_graph PRIVATE $<$<CONFIG:Release>:-O1>)
