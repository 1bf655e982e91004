# A user's project, which gets the library as a subproject.
project('program', 'c', default_options: ['c_std=c11', 'warning_level=2'])
executable('program', 'program.c', dependencies: [dependency('tgraph'), dependency('tgraph-text')])
