# The tests of the compiler and the runtime use this too.
workbench_dep = declare_dependency(
  link_with: static_library('workbench', 'workbench.c', dependencies: support_dep))
extra_deps += workbench_dep
programs += ['cond', 'custom', 'dim', 'graph']
