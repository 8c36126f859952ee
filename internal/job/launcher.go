package job

import (
	"path"
	"regexp"
	"strings"
)

// OwnWorkers is the cause of failure of a command that starts workers of its own in a gang of several.
const OwnWorkers Cause = "own-workers"

// OwnWorkersFix is what to do about such a command.
const OwnWorkersFix = "start the script itself, as in python train.py, and Motley gives each copy its RANK"

// Launcher is a program that starts a worker for each GPU, as Motley does.
type Launcher struct {
	Name string
	// Cooperates is set if its options may make the copies that Motley starts into one training run.
	Cooperates bool
}

var (
	pythonName = regexp.MustCompile(`^[Pp]ython[\d.]*$`)
	// launcherNames has the usual name of each, by its program or its Python module.
	launcherNames = map[string]string{
		"torchrun": "torchrun", "torch.distributed.run": "torchrun", "torch.distributed.launch": "torch.distributed.launch",
		"accelerate-launch": "accelerate launch", "accelerate.commands.launch": "accelerate launch",
		"deepspeed": "deepspeed", "deepspeed.launcher.runner": "deepspeed", "deepspeed.launcher.launch": "deepspeed",
		"mpirun": "mpirun", "mpiexec": "mpiexec", "srun": "srun",
	}
	// cooperating options take one place in a larger run, or start one process and leave it Motley's variables.
	cooperating         = regexp.MustCompile(`\s--(node|machine)[-_]rank[= ][^0]|\s--nnodes[= ](?:[^1]|1\S)|\s(--num[-_]processes|-np?|--ntasks)[= ]?1\s|\s(--help|--version|-h)\s`)
	accelerateOnSeveral = regexp.MustCompile(`\s--(multi[-_]gpu|use[-_](fsdp|deepspeed|megatron[-_]lm)|num[-_]processes)\b`)
)

// LauncherOf returns the launcher that a process with these arguments is, if any.
func LauncherOf(args []string) (launcher Launcher, ok bool) {
	if len(args) > 0 && pythonName.MatchString(path.Base(args[0])) {
		args = args[1:]
		for len(args) > 0 && strings.HasPrefix(args[0], "-") {
			args = args[1:]
		}
	}
	if len(args) == 0 {
		return Launcher{}, false
	}
	program := path.Base(args[0])
	if program == "accelerate" && len(args) > 1 {
		program += "-" + args[1]
	}
	name, ok := launcherNames[program]
	options := strings.Join(args, " ") + " "
	// Unless it is set up for several GPUs, accelerate starts one process and leaves it Motley's variables.
	mayPassOn := name == "accelerate launch" && !accelerateOnSeveral.MatchString(options)
	return Launcher{Name: name, Cooperates: mayPassOn || cooperating.MatchString(options)}, ok
}

// CheckLauncher refuses a job that plainly would train once for each GPU. The supervisor finds the launchers that it cannot see.
func (s *Spec) CheckLauncher() error {
	// A command that looks at its rank may start the launcher on one worker only.
	if s.MaxGPUs == 1 || strings.Contains(strings.Join(s.Command, " "), "RANK") || s.Env["PET_NNODES"] != "" {
		return nil
	}
	for _, args := range certainCommands(s.Command) {
		if launcher, ok := LauncherOf(args); ok && !launcher.Cooperates {
			return s.Places["command"].Refuse(
				launcher.Name+" starts workers of its own, and Motley runs the command once for each GPU, so the job would train several times over", OwnWorkersFix)
		}
	}
	return nil
}

var (
	// unclearShell starts text that only a shell can divide into commands, or that may not run.
	unclearShell     = regexp.MustCompile("['\"`#(<\\\\]|\\|\\||\\b(if|case|while|until|for|test)\\b|\\[")
	commandSeparator = regexp.MustCompile(`[;&|\n]`)
	commandPrefix    = regexp.MustCompile(`^\s*((\w+=\S*|exec|env|nohup|time|uv run|timeout \d\S*)\s+)*`)
)

// certainCommands returns the arguments of the programs that a command is sure to run.
func certainCommands(command []string) (commands [][]string) {
	if len(command) != 3 || command[1] != "-c" || !strings.HasSuffix(command[0], "sh") {
		return [][]string{command}
	}
	text := strings.ReplaceAll(command[2], "\\\n", " ")
	plain := text
	if at := unclearShell.FindStringIndex(text); at != nil {
		plain = text[:at[0]]
	}
	simple := commandSeparator.Split(plain, -1)
	simple[len(simple)-1] += text[len(plain):] // the last one's options may go on there
	for _, line := range simple {
		commands = append(commands, strings.Fields(commandPrefix.ReplaceAllString(line, "")))
	}
	return commands
}
