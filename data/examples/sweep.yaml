# workbench sweep data/examples/sweep.yaml --out sweep-results
notebooks: [01_provider_selection, 04_profiling_traces]
models: [sample:refiner, sample:encoder]
providers: [cpu, webgpu]
shapes:
  - {batch: 1}
  - {batch: 8}
parameters:
  budget: 2
