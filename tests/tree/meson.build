programs = ['build']
extra_sources = files('fixtures.c')
