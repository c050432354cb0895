# weft_layer(NAME [SOURCES ...] [USES layer ...] [LINKS library ...])
#
# Makes the current folder the library weft_NAME, whose headers are included as "NAME/header.h". Each layer gets an
# include root that holds nothing but a link to itself, so including a layer that USES does not reach fails to compile.
function(weft_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LINKS")
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  list(TRANSFORM arg_USES PREPEND weft_)
  if(arg_SOURCES)
    add_library(weft_${name} STATIC ${arg_SOURCES})
    target_include_directories(weft_${name} PUBLIC ${root})
    target_link_libraries(weft_${name} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})
    target_precompile_headers(weft_${name} REUSE_FROM weft_standard_headers)
  else()
    add_library(weft_${name} INTERFACE)
    target_include_directories(weft_${name} INTERFACE ${root})
    target_link_libraries(weft_${name} INTERFACE ${arg_USES} ${arg_LINKS})
  endif()
endfunction()

# Hides every symbol of a shared library that a version script does not list. The library is never unloaded, since its
# threads may outlive the last call.
function(weft_export_only target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${script})
endfunction()
