# The runtime comes first, since package embeds the files that it lists.
foreach(folder runtime kernel llvm cpu gpu program package)
  add_subdirectory(${folder})
endforeach()
