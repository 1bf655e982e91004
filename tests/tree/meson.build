programs = ['build', 'ops', 'storage', 'struct', 'visit']
extra_sources = files('fixtures.c')
