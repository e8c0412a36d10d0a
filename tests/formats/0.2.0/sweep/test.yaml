name: sizes
parameters: {size: [1, 2, 3, 4]}
retries: 0
max_running: 1
gather: [out.csv]
steps:
  - {name: make, run: make, put: [input.txt], get: [program]}
  - {name: work, run: ./program $size, needs: [make], get: [out.csv]}
