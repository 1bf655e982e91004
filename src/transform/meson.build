core_sources += files(
  'backward.c', 'call.c', 'checkpoint.c', 'cond.c', 'derive.c', 'function.c', 'grad.c',
  'registry.c', 'scan.c', 'stream.c', 'stream_loops.c', 'stream_rules.c', 'stream_sizes.c',
  'stream_sliding.c', 'stream_windows.c', 'subgraph.c', 'surgery.c', 'uses.c',
  'vmap.c', 'while.c')
