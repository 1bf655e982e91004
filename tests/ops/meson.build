op_harness_dep = declare_dependency(
  link_with: static_library('op-harness', 'harness.c', dependencies: support_dep))
extra_deps += op_harness_dep
programs += [
  'convolution', 'elementwise', 'heavy', 'indexing', 'products', 'random', 'reductions', 'registry', 'shapes',
]
