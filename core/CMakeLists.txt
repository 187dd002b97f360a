find_package(fmt CONFIG REQUIRED GLOBAL)
find_package(Threads REQUIRED GLOBAL)

winnow_layer(core USES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(winnow_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(winnow_core PUBLIC WINNOW_HAS_CUDA=$<BOOL:${WINNOW_HAS_CUDA}>)
