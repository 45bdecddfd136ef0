# Runs before project(). On Debian and Ubuntu, it names all the packages that are missing at once, with the command
# that installs them. Elsewhere, CMake's own searches say what is missing.

find_program(ONNXC_DPKG_QUERY dpkg-query)
if(ONNXC_DPKG_QUERY)
  file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/packages.txt" packages REGEX "^[a-z]")
  execute_process(COMMAND "${ONNXC_DPKG_QUERY}" -W -f "\${Package}=\${db:Status-Status} " ${packages}
                  OUTPUT_VARIABLE statuses ERROR_QUIET)
  set(missing)
  foreach(package IN LISTS packages)
    string(FIND " ${statuses}" " ${package}=installed " position)
    if(position EQUAL -1)
      string(APPEND missing " ${package}")
    endif()
  endforeach()
  # A line that starts with a space is not wrapped.
  set(advice "System packages are missing. To install them, run:\n  sudo apt-get install${missing}\n")
  if(missing AND SKBUILD)
    message(FATAL_ERROR "${advice}")
  elseif(missing)
    message(WARNING "${advice}")
  endif()
endif()

# pip builds with Clang 19, which the runtime needs in any case, and with which precompiled headers halve the time.
if(SKBUILD)
  find_program(CMAKE_C_COMPILER NAMES clang-19 clang REQUIRED)
  find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++ REQUIRED)
endif()
