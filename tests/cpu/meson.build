extra_deps += declare_dependency(
  link_with: static_library('harness', 'harness.c', dependencies: support_dep))

programs += ['attention', 'device', 'map', 'reduce', 'rows', 'threads']
