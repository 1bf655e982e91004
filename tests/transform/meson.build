extra_deps += [op_harness_dep, declare_dependency(
  link_with: static_library('op-cases', 'cases.c', dependencies: support_dep))]
programs += ['attributes', 'every_op', 'functions', 'gradients']
