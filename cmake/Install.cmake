# The components `runtime` and `development`, and the archive that holds both.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(WINNOW_ORT)
  set(ort_plugin winnow_ort ${CMAKE_INSTALL_LIBDIR})
endif()
winnow_install(COMPONENT runtime LIBDIR ${CMAKE_INSTALL_LIBDIR} EXPORT winnow
  TARGETS winnow ${CMAKE_INSTALL_LIBDIR} winnow_cli ${CMAKE_INSTALL_BINDIR} ${ort_plugin})

install(TARGETS winnow LIBRARY COMPONENT development NAMELINK_ONLY)
install(DIRECTORY include/winnow TYPE INCLUDE COMPONENT development)
target_include_directories(winnow INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/winnow)
install(EXPORT winnow NAMESPACE winnow:: FILE winnowConfig.cmake DESTINATION ${package_folder}
  COMPONENT development)
write_basic_package_version_file(winnowConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/winnowConfigVersion.cmake DESTINATION ${package_folder}
  COMPONENT development)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
  OUTPUT_VARIABLE way_to_headers)
configure_file(cmake/winnow.pc.in winnow.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/winnow.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT development)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
