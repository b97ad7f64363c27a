# What `cmake --install` and the Debian package hold: the component "system".
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME system)

install(TARGETS tierline EXPORT tierline INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include/ TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(FILES ${PROJECT_SOURCE_DIR}/NOTICE TYPE DOC)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tierline)
install(EXPORT tierline NAMESPACE tierline:: FILE tierlineConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(tierlineConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tierlineConfigVersion.cmake DESTINATION ${cmake_folder})

# Every path is relative, so the prefix may be chosen at install time, or moved later.
file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tierline.pc.in tierline.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tierline.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# `serve` looks for the plug-in beside the command's own file, so bin/ has only a link to that.
set(private_folder ${CMAKE_INSTALL_LIBDIR}/tierline)
if(TIERLINE_TOOLS)
  install(TARGETS tierline_command DESTINATION ${private_folder})
  file(RELATIVE_PATH command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/tierline/tierline)
  file(CREATE_LINK ${command} ${CMAKE_CURRENT_BINARY_DIR}/tierline SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tierline TYPE BIN)
endif()
if(TARGET ggml-tierline)
  set_target_properties(ggml-tierline PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS ggml-tierline DESTINATION ${private_folder} OPTIONAL)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} tierline system /)
set(CPACK_PACKAGE_CONTACT "The Tierline authors" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Keeps a model's weights in VRAM, RAM and NVMe under hard budgets.\nThis package has the library, its headers and the tierline command.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
