extra_sources += files('random_graph.c', 'verify.c')
extra_deps += workbench_dep
programs += ['passes', 'random', 'reorder']
