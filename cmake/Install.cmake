include(CMakePackageConfigHelpers)

set(installed easgd easgd_http easgd-ps easgd-serve easgd-worker)
if(EASGD_HAS_CUDA)
  list(APPEND installed easgd_cuda)
endif()
set_target_properties(${installed} easgd_library PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${installed} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY configs DESTINATION share/easgd)
install(FILES LICENSE README.md DESTINATION share/doc/easgd)
install(DIRECTORY docs DESTINATION share/doc/easgd)
if(SKBUILD)  # A wheel cannot hold links, and is not for building against.
  install(TARGETS easgd_library LIBRARY DESTINATION lib NAMELINK_SKIP)
  return()
endif()
install(TARGETS easgd_library EXPORT easgd LIBRARY DESTINATION lib)
install(DIRECTORY include/easgd DESTINATION include)

write_basic_package_version_file(easgd-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT easgd NAMESPACE easgd:: FILE easgd-targets.cmake DESTINATION lib/cmake/easgd)
install(FILES cmake/easgd-config.cmake ${PROJECT_BINARY_DIR}/easgd-config-version.cmake
        DESTINATION lib/cmake/easgd)
