core_sources += files(
  'device.c',
  'eval.c',
  'plan.c',
  'plan_cache.c',
  'port_memory.c',
  'ports.c',
  'remote.c',
  'run.c',
  'runner.c',
  'stream_outputs.c',
  'workspace.c',
)
