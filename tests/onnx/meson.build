programs = []
extra_deps += workbench_dep
programs += ['recognize']
