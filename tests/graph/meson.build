# The tests of the compiler and the runtime use this too.
workbench_dep = declare_dependency(
  link_with: static_library('workbench', 'workbench.c', dependencies: support_dep))
extra_deps += workbench_dep
extra_deps += declare_dependency(compile_args: '-DSAMPLES="@0@"'.format(meson.current_source_dir()))
programs += ['cond', 'custom', 'dim', 'file', 'graph', 'surgery']
