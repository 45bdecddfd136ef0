onnxc_library(support BELOW_IR PUBLIC fmt::fmt PRIVATE Threads::Threads)
