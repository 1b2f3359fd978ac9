name: hopbench gate
description: Fails the job if a change has made an XDP program, a tc program or a forwarder slower

inputs:
  old:
    description: The baseline, as an object file or a shell command
    required: true
  new:
    description: The same after the change
    required: true
  kind:
    description: What the two are. One of xdp-object, tc-object and command
    default: xdp-object
  gate:
    description: How much worse the new one may be
    default: 3%
  test:
    description: What is compared, as in cost, program or latency
    default: cost
  flags:
    description: Further flags of `hopbench run`, quoted as for a shell
    default: ""
  hopbench:
    description: The path of a hopbench binary. Without one, it is built from this action's source
    default: ""

outputs:
  verdict:
    description: passed, failed, undecided, or error if nothing could be measured
    value: ${{ steps.gate.outputs.verdict }}
  results:
    description: The folder with results.json and report.html
    value: ${{ steps.gate.outputs.results }}

runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/gate"'
      env:
        GATE_OLD: ${{ inputs.old }}
        GATE_NEW: ${{ inputs.new }}
        GATE_KIND: ${{ inputs.kind }}
        GATE_MARGIN: ${{ inputs.gate }}
        GATE_TEST: ${{ inputs.test }}
        GATE_FLAGS: ${{ inputs.flags }}
        GATE_HOPBENCH: ${{ inputs.hopbench }}
