version: "2"

linters:
  default: standard
  enable: [depguard, errorlint, forbidigo, gocognit, gocritic, nolintlint, revive, sqlclosecheck, unconvert, unparam]
  settings:
    gocognit:
      min-complexity: 30
    depguard:
      rules:
        # Everything is core unless it is listed here as edge, so a new package is pure by default.
        core:
          list-mode: strict
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{app,backend,cli,control,e2e,input/hub,input/load,kube,lockfile,reference,server,sim/experiment,store}/**"
          allow:
            - $gostd
            - github.com/agnivade/levenshtein
            - go.yaml.in/yaml
            - golang.org/x/text
            - gonum.org/v1/gonum
            - github.com/motley-scheduler/motley/internal/estimate
            - github.com/motley-scheduler/motley/internal/cluster
            - github.com/motley-scheduler/motley/internal/plan/cost
            - github.com/motley-scheduler/motley/internal/estimate/curve
            - github.com/motley-scheduler/motley/internal/input
            - github.com/motley-scheduler/motley/internal/job
            - github.com/motley-scheduler/motley/internal/model
            - github.com/motley-scheduler/motley/internal/plan
            - github.com/motley-scheduler/motley/internal/sim/report
            - github.com/motley-scheduler/motley/internal/estimate/runs
            - github.com/motley-scheduler/motley/internal/sim/scenario
            - github.com/motley-scheduler/motley/internal/sched
            - github.com/motley-scheduler/motley/internal/plan/shard
            - github.com/motley-scheduler/motley/internal/sim
            - github.com/motley-scheduler/motley/internal/sim/trace
            - github.com/motley-scheduler/motley/internal/units
        core-does-no-io:
          list-mode: lax
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{app,backend,cli,control,e2e,input/hub,input/load,kube,lockfile,reference,server,sim/experiment,store}/**"
          deny:
            - {pkg: os, desc: the core opens no files and starts no processes}
            - {pkg: net, desc: the core opens no sockets}
            - {pkg: syscall, desc: the core makes no system calls}
            - {pkg: database/sql, desc: the core stores nothing}
        policies-cannot-see-the-truth:
          list-mode: lax
          files: ["**/internal/sched/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/sim/scenario, desc: a policy knows only its State}
            - {pkg: github.com/motley-scheduler/motley/internal/sim, desc: a policy knows only its State}
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|Tick|NewTimer|NewTicker)$', msg: the core has no clock}
        - {pattern: '^rand\.(Int|Uint|Float|Norm|Exp|Perm|Shuffle|N$)', msg: the core takes a seeded source}
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path: internal/(app|backend|cli|control|e2e|kube|lockfile|server|sim/experiment|store)/
      - linters: [revive, staticcheck]
        path: _test\.go
        text: dot.imports

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/motley-scheduler/motley]
