extra_deps += op_harness_dep
programs += 'layers'
