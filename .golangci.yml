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
        core-is-pure:
          list-mode: strict
          files: ["**/internal/**", "!$test", "!**/internal/{app,backend,cli,control,e2e,input/hub,input/load,kube,lockfile,reference,server,sim/experiment,store}/**"]
          allow:
            - $gostd
            - github.com/agnivade/levenshtein
            - github.com/hashicorp/golang-lru
            - go.yaml.in/yaml
            - golang.org/x/text
            - gonum.org/v1/gonum
            - github.com/motley-scheduler/motley/internal/cluster
            - github.com/motley-scheduler/motley/internal/estimate
            - github.com/motley-scheduler/motley/internal/input$
            - github.com/motley-scheduler/motley/internal/job
            - github.com/motley-scheduler/motley/internal/model
            - github.com/motley-scheduler/motley/internal/plan
            - github.com/motley-scheduler/motley/internal/sched
            - github.com/motley-scheduler/motley/internal/sim$
            - github.com/motley-scheduler/motley/internal/sim/report
            - github.com/motley-scheduler/motley/internal/sim/scenario
            - github.com/motley-scheduler/motley/internal/sim/trace
            - github.com/motley-scheduler/motley/internal/units
          deny:
            - {pkg: os, desc: the core opens no files and starts no processes}
            - {pkg: net, desc: the core opens no sockets}
            - {pkg: syscall, desc: the core makes no system calls}
            - {pkg: database/sql, desc: the core stores nothing}
        # Each layer imports only those before it.
        hardware-and-models:
          list-mode: lax
          files: ["**/internal/{cluster,model}/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/estimate, desc: they come before planning}
            - {pkg: github.com/motley-scheduler/motley/internal/job, desc: they come before planning}
            - {pkg: github.com/motley-scheduler/motley/internal/plan, desc: they come before planning}
            - {pkg: github.com/motley-scheduler/motley/internal/sched, desc: they come before planning}
            - {pkg: github.com/motley-scheduler/motley/internal/sim, desc: they come before planning}
        plan:
          list-mode: lax
          files: ["**/internal/plan/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/estimate, desc: planning comes before scheduling}
            - {pkg: github.com/motley-scheduler/motley/internal/job, desc: planning comes before scheduling}
            - {pkg: github.com/motley-scheduler/motley/internal/sched, desc: planning comes before scheduling}
            - {pkg: github.com/motley-scheduler/motley/internal/sim, desc: planning comes before scheduling}
        sched:
          list-mode: lax
          files: ["**/internal/sched/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/estimate$, desc: a policy knows only its State}
            - {pkg: github.com/motley-scheduler/motley/internal/job, desc: a policy knows only its State}
            - {pkg: github.com/motley-scheduler/motley/internal/plan, desc: a policy knows only its State}
            - {pkg: github.com/motley-scheduler/motley/internal/sim, desc: a policy knows only its State}
        job-and-estimate:
          list-mode: lax
          files: ["**/internal/{job,estimate}/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/sim, desc: a belief cannot reach the truth}
        backend-and-store:
          list-mode: lax
          files: ["**/internal/{backend,store}/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/app, desc: the loop calls them}
            - {pkg: github.com/motley-scheduler/motley/internal/cli, desc: the loop calls them}
            - {pkg: github.com/motley-scheduler/motley/internal/control, desc: the loop calls them}
            - {pkg: github.com/motley-scheduler/motley/internal/kube, desc: the loop calls them}
            - {pkg: github.com/motley-scheduler/motley/internal/server, desc: the loop calls them}
        control:
          list-mode: lax
          files: ["**/internal/control/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/app, desc: the loop knows only the Backend interface}
            - {pkg: github.com/motley-scheduler/motley/internal/backend/kubernetes, desc: the loop knows only the Backend interface}
            - {pkg: github.com/motley-scheduler/motley/internal/backend/local, desc: the loop knows only the Backend interface}
            - {pkg: github.com/motley-scheduler/motley/internal/backend/slurm, desc: the loop knows only the Backend interface}
            - {pkg: github.com/motley-scheduler/motley/internal/cli, desc: the loop knows only the Backend interface}
            - {pkg: github.com/motley-scheduler/motley/internal/kube, desc: the loop knows only the Backend interface}
            - {pkg: github.com/motley-scheduler/motley/internal/server, desc: the loop knows only the Backend interface}
            - {pkg: github.com/motley-scheduler/motley/internal/sim, desc: the loop knows only the Backend interface}
        server:
          list-mode: lax
          files: ["**/internal/server/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/app, desc: they call the server}
            - {pkg: github.com/motley-scheduler/motley/internal/cli, desc: they call the server}
            - {pkg: github.com/motley-scheduler/motley/internal/kube, desc: they call the server}
        app-and-kube:
          list-mode: lax
          files: ["**/internal/{app,kube}/**", "!$test"]
          deny:
            - {pkg: github.com/motley-scheduler/motley/internal/cli, desc: only cmd calls cli}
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
