# Stand-ins for glibc's libraries, which artifacts are linked against. They hold only what the runtime and the kernels
# may call, each at a symbol version that glibc 2.28 has. Before 2.34, the thread functions were in libpthread,
# and dlopen in libdl.
set(stub_libraries libc.so.6 libm.so.6 libpthread.so.0 libdl.so.2)
set(symbols_of_libc.so.6
    ${string_functions} __errno_location aligned_alloc bcmp clock_gettime close dl_iterate_phdr free getauxval getpid lseek
    madvise mmap mremap munmap open read readlink sched_getaffinity sched_yield sigfillset strerror strtol syscall)
set(symbols_of_libpthread.so.0 pthread_create pthread_join pthread_mutex_lock pthread_mutex_unlock pthread_sigmask)
set(symbols_of_libdl.so.2 dlclose dlerror dlopen dlsym)
set(symbols_of_libm.so.6 ${maths_functions})
# LLVM may turn those into these.
foreach(name sincos round roundeven sqrt fmin fmax exp2 exp10 ldexp)
  list(APPEND symbols_of_libm.so.6 ${name} ${name}f)
endforeach()

# The first version on each architecture, and the symbols that came or were replaced later.
set(first_version_on_x86_64 2.2.5)
set(first_version_on_aarch64 2.17)
set(later_versions sched_getaffinity=2.3.4 memcpy=2.14 aligned_alloc=2.16 getauxval=2.16 clock_gettime=2.17
                   roundeven=2.25 roundevenf=2.25 expf=2.27 exp2f=2.27 logf=2.27 powf=2.27)

# Writes STEM.s and STEM.map, the source and the version script of one library.
function(onnxc_write_stub library architecture stem)
  set(source ".text\n")
  set(versions)
  foreach(symbol IN LISTS symbols_of_${library})
    set(version ${first_version_on_${architecture}})
    if(";${later_versions}" MATCHES ";${symbol}=([0-9.]+)")
      if(CMAKE_MATCH_1 VERSION_GREATER version)
        set(version ${CMAKE_MATCH_1})
      endif()
    endif()
    string(APPEND source ".globl ${symbol}\n.type ${symbol}, %function\n${symbol}: ret\n")
    string(APPEND symbols_at_${version} " ${symbol};")
    list(APPEND versions ${version})
  endforeach()
  list(REMOVE_DUPLICATES versions)
  set(script)
  foreach(version IN LISTS versions)
    string(APPEND script "GLIBC_${version} {${symbols_at_${version}} };\n")
  endforeach()
  file(CONFIGURE OUTPUT "${stem}.s" CONTENT "${source}")
  file(CONFIGURE OUTPUT "${stem}.map" CONTENT "${script}")
endfunction()
