find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package is assembled in the build folder; put that folder's python/ on PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/tierline)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS native.cc)
target_link_libraries(_native PRIVATE tierline tierline_options)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
foreach(file __init__.py _native.pyi py.typed)
  configure_file(tierline/${file} ${package}/${file} COPYONLY)
endforeach()
