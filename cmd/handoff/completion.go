package main

import "io"

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (*completionCommand) Help() string {
	return `Add one line to the shell's startup file:

  source <(handoff completion bash)   # ~/.bashrc
  source <(handoff completion zsh)    # ~/.zshrc, after compinit
  handoff completion fish | source    # ~/.config/fish/config.fish`
}

// Each script gives the line to the binary in COMP_LINE, so it stays right across upgrades, and offers files when the
// binary has no answer. kongplete's own scripts hold the binary's absolute path, which an archive cannot know.
var completionScripts = map[string]string{
	"bash": "complete -o default -C handoff handoff\n",
	"zsh": `#compdef handoff
_handoff() {
	local -a matches=(${(f)"$(COMP_LINE="${words[1,CURRENT]}" command handoff)"})
	compset -P '--*='
	compadd -a matches || _files
}
if [[ $funcstack[1] == _handoff ]]; then _handoff; else compdef _handoff handoff; fi
`,
	"fish": `function __handoff_complete
	set -lx COMP_LINE (commandline -cp | string collect)
	command handoff | string match -r '.+'; or __fish_complete_path (commandline -ct)
end
complete -c handoff -f -a '(__handoff_complete)'
`,
}

func (c *completionCommand) Run(in invocation) error {
	_, err := io.WriteString(in.out, completionScripts[c.Shell])
	return err
}
