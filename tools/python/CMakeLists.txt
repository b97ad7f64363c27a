find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package is also assembled in the build folder; put that folder's python/ on PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/tierline)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS kv.cc leases.cc model.cc module.cc)
target_link_libraries(_native PRIVATE tierline tierline_options)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tierline tierline/*)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tierline/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/tierline ${package}/tierline SYMBOLIC)

# A wheel cannot hold links, so the library goes in under the name that the module asks for.
set(into_wheel DESTINATION tierline COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _native tierline_command ${into_wheel})
install(PROGRAMS $<TARGET_FILE:tierline> RENAME $<TARGET_SONAME_FILE_NAME:tierline> ${into_wheel})
