executable('bench_gemm', 'gemm.c', dependencies: internals_dep)
executable('bench_tree', 'tree.c', dependencies: support_dep)

if get_option('examples')
  bench = static_library('bench', 'architectures.c', 'profile.c', 'timing.c', 'weights.c',
    dependencies: [models_dep, support_dep])
  foreach name : ['bert', 'llama', 'mlp']
    executable('bench_' + name, name + '.c',
      link_with: bench,
      dependencies: [models_dep, support_dep])
  endforeach
endif
