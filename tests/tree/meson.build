programs = ['build', 'ops', 'storage', 'struct', 'visit']
extra_sources = files('fixtures.c')

benchmark('tree', executable('bench_tree', 'bench_tree.c', dependencies: support_dep))
