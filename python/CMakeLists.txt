find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE)
easgd_configure(_native
  SOURCES native/group.cpp native/lent_replica.cpp native/module.cpp native/rows.cpp
          native/session.cpp
  USES easgd_services
  DEPENDS fmt::fmt)
# Its copy of our code must never be taken for that of a libeasgd.so in the same process.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
get_target_property(nanobind_library _native LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind-")
set_target_properties(${nanobind_library} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ${EASGD_UNITY})
# A step crosses the binding once, so more would only slow the build.
target_compile_options(_native PRIVATE $<$<CONFIG:Release>:-Og>)
target_compile_options(${nanobind_library} PRIVATE $<$<CONFIG:Release>:-O1>)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION .)
  return()
endif()

# A package that works from the build tree, with PYTHONPATH=build/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/easgd)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS easgd/*.py)
foreach(path ${files} ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  get_filename_component(name ${path} NAME)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
