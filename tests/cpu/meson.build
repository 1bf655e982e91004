extra_deps += declare_dependency(
  link_with: static_library('harness', 'harness.c', dependencies: support_dep))

programs += ['attention', 'backward', 'convolution', 'device', 'gemm', 'gemm_steps', 'index', 'map', 'reduce', 'rows', 'threads']
