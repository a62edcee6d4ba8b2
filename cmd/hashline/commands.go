package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashline-go/hashline"
)

// A commandFunc runs a command, after its flags have been parsed.
type commandFunc func(operands []string) error

// commands maps each command name to a constructor, which defines the command's
// flags in c.flags.
var commands = map[string]func(c *cli) commandFunc{
	"read": newReadCommand,
	"edit": newEditCommand,
	"grep": newGrepCommand,
	"mcp":  newMCPCommand,
}

const byteOrderMark = "\uFEFF"

// defineListFlag defines a repeatable flag that appends each value to list.
func (c *cli) defineListFlag(list *[]string, name string) {
	c.flags.Func(name, "", func(value string) error {
		*list = append(*list, value)
		return nil
	})
}

// isFlagSet reports whether the command line has the flag name.
func (c *cli) isFlagSet(name string) (isSet bool) {
	c.flags.Visit(func(f *flag.Flag) { isSet = isSet || f.Name == name })
	return isSet
}

// getMaxResultBytes returns --max-bytes, minus the newline that printLine appends.
func (c *cli) getMaxResultBytes() int { return c.options.MaxBytes - 1 }

func newReadCommand(c *cli) commandFunc {
	opts := hashline.ReadOptions{ListFolder: true}
	c.flags.StringVar((*string)(&opts.View), "view", "", "")
	c.flags.IntVar(&opts.Offset, "offset", 0, "")
	c.flags.IntVar(&opts.Limit, "limit", 0, "")
	return func(operands []string) error {
		if len(operands) != 1 {
			return usageError("read takes one file or directory")
		}
		opts.Limit, opts.MaxBytes = max(opts.Limit, 0), c.getMaxResultBytes()
		w, err := openOneShotWorkspace(c.options)
		if err != nil {
			return err
		}
		defer w.Close()
		result, err := w.Read(context.Background(), operands[0], opts)
		if err != nil {
			return err
		}
		return c.printLine(result.String())
	}
}

func newGrepCommand(c *cli) commandFunc {
	var opts hashline.GrepOptions
	var patterns, globs, types []string
	c.flags.BoolVar(&opts.IgnoreCase, "i", false, "")
	c.flags.BoolVar(&opts.Literal, "F", false, "")
	c.flags.BoolVar(&opts.FilesOnly, "l", false, "")
	c.flags.BoolVar(&opts.WholeWord, "w", false, "")
	c.flags.BoolVar(&opts.Multiline, "U", false, "")
	c.flags.BoolVar(&opts.Multiline, "multiline", false, "")
	c.flags.Bool("n", false, "") // rows always have line numbers
	c.flags.BoolVar(&opts.NoIgnore, "no-ignore", false, "")
	c.flags.BoolVar(&opts.NamesOnly, "files", false, "")
	c.flags.StringVar((*string)(&opts.View), "view", "", "")
	contextLines := c.flags.Int("C", 0, "")
	c.flags.IntVar(&opts.Before, "B", 0, "")
	c.flags.IntVar(&opts.After, "A", 0, "")
	c.flags.IntVar(&opts.Offset, "offset", 0, "")
	c.flags.IntVar(&opts.Limit, "limit", 100, "")
	c.defineListFlag(&globs, "g")
	c.defineListFlag(&types, "t")
	c.defineListFlag(&patterns, "e")
	return func(operands []string) error {
		hasOnlyFileFilter := len(globs)+len(types) > 0 && len(patterns)+len(operands) == 0
		if opts.NamesOnly || hasOnlyFileFilter {
			opts.NamesOnly = true
			patterns = append(patterns, "")
		}
		operands = append(patterns, operands...) // PATTERN [PATH]
		if len(patterns) > 1 || len(globs) > 1 || len(operands) == 0 || len(operands) > 2 {
			return usageError("grep takes one pattern, and at most one glob and one path; write a|b or {a,b} for several")
		}
		if c.options.AllowSecrets && !opts.NoIgnore {
			return usageError("--allow-secrets is a flag of mcp; grep searches secrets with --no-ignore")
		}
		opts.Path, opts.Glob, opts.Type = strings.Join(operands[1:], ""), strings.Join(globs, ""), strings.Join(types, ",")
		// opts.Context stays 0, since it would override -A 0 and -B 0.
		if !c.isFlagSet("B") {
			opts.Before = *contextLines
		}
		if !c.isFlagSet("A") {
			opts.After = *contextLines
		}
		opts.Limit, opts.MaxBytes = max(opts.Limit, 0), c.getMaxResultBytes()
		w, err := openOneShotWorkspace(c.options)
		if err != nil {
			return err
		}
		defer w.Close()
		result, err := w.Grep(context.Background(), operands[0], opts)
		if err != nil {
			return err
		}
		if err := c.printLine(result.String()); err != nil || result.Matches > 0 || result.Cut {
			return err
		}
		return errRefused
	}
}

func newEditCommand(c *cli) commandFunc {
	var editsFlags []string
	c.defineListFlag(&editsFlags, "edits")
	c.flags.BoolVar(&c.options.DryRun, "dry-run", false, "")
	fromStdin := c.flags.Bool("edits-stdin", false, "")
	unified := c.flags.Bool("unified", false, "")
	return func(operands []string) (err error) {
		if len(operands) > 1 || len(editsFlags) > 1 || *fromStdin == (len(editsFlags) == 1) {
			return usageError("edit takes at most one file, and either --edits or --edits-stdin")
		}
		edits := []byte(strings.Join(editsFlags, ""))
		if *fromStdin {
			if edits, err = readEdits(c.stdin); err != nil {
				return err
			}
		}
		if *unified {
			// Match the context of the unified diff, so that the ledger records
			// only the printed lines as displayed.
			c.options.DiffContext = 3
		}
		reply, err := callEditTool(c.options, strings.Join(operands, ""), edits)
		if err != nil {
			return err
		}
		return c.printEditReply(reply, *unified)
	}
}

// readEdits reads the JSON of --edits-stdin from r, without a byte order mark.
func readEdits(r io.Reader) ([]byte, error) {
	const maxBytes = 256 << 20
	edits, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if len(edits) > maxBytes {
		return nil, errors.New("the edits exceed the limit of 256 MiB")
	}
	return bytes.TrimPrefix(edits, []byte(byteOrderMark)), err
}

// callEditTool applies edits through hashline_edit, so that the command accepts the
// same JSON as the tool and prints the same messages. path may be empty.
func callEditTool(opts hashline.Options, path string, edits []byte) (hashline.Reply, error) {
	if !utf8.ValidString(path) {
		return hashline.Reply{}, fmt.Errorf("the path %q is not UTF-8. Rename the file, or edit it through a link", path)
	}
	w, err := openOneShotWorkspace(opts)
	if err != nil {
		return hashline.Reply{}, err
	}
	defer w.Close()
	if !json.Valid(edits) { // pass it as a string, so that the tool reports the syntax error
		edits, _ = json.Marshal(string(edits))
	}
	quotedPath, _ := json.Marshal(path)
	tools := w.Tools()
	editTool := tools[findTool(tools, "hashline_edit")]
	return editTool.Call(newSignalContext(), fmt.Appendf(nil, `{"file_path":%s,"edits":%s}`, quotedPath, edits))
}

// findTool returns the index of the tool with the given name, or -1.
func findTool(tools []hashline.Tool, name string) int {
	return slices.IndexFunc(tools, func(t hashline.Tool) bool { return t.Name == name })
}

// printEditReply prints reply, and returns errRefused if it is a refusal. If unified
// is set, c.stdout receives only the patch, and all other text goes to c.stderr.
func (c *cli) printEditReply(reply hashline.Reply, unified bool) error {
	switch {
	case reply.Refused:
		fmt.Fprintln(c.stderr, reply.Text)
		return errRefused
	case !unified:
		return c.printDiff(reply.Text + "\n")
	case reply.Batch == nil:
		fmt.Fprintln(c.stderr, reply.Text)
		return nil
	}
	for _, file := range reply.Batch.Files {
		for _, repair := range file.Repairs {
			fmt.Fprintf(c.stderr, "Note: %s.\n", repair)
		}
	}
	if index := strings.LastIndex(reply.Text, "\n[Note: "); index >= 0 { // about an interrupted call
		fmt.Fprintln(c.stderr, reply.Text[index+1:])
	}
	return c.printDiff(reply.Batch.Unified())
}

// printDiff writes diff to c.stdout, in color if that is a terminal.
func (c *cli) printDiff(diff string) error {
	if isColorEnabled(c.stdout) {
		diff = colorizeDiff(diff)
	}
	_, err := io.WriteString(c.stdout, diff)
	return err
}

// isColorEnabled reports whether w is a terminal and the environment allows color.
func isColorEnabled(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// colorizeDiff adds ANSI escape sequences to diff: green for added lines, red for
// removed lines and cyan for hunk headers.
func colorizeDiff(diff string) string {
	colorCodes := map[byte]string{'+': "32", '-': "31", '@': "36"}
	var out strings.Builder
	for line := range strings.Lines(diff) {
		if code, ok := colorCodes[line[0]]; ok {
			line = "\x1b[" + code + "m" + strings.TrimRight(line, "\r\n") + "\x1b[0m\n"
		}
		out.WriteString(line)
	}
	return out.String()
}

func newMCPCommand(c *cli) commandFunc {
	var roots []string
	var policy accessPolicy
	c.defineListFlag(&roots, "root")
	c.defineListFlag(&policy.denyPatterns, "deny")
	c.defineListFlag(&policy.denyFiles, "deny-from")
	c.flags.BoolVar(&policy.allowClientConfig, "allow-client-config", false, "")
	return func(operands []string) error {
		if len(operands) > 0 {
			return usageError("mcp takes no operands; set directories with --root")
		}
		open, err := newWorkspaceOpener(c.options, policy, roots, c.stderr)
		if err != nil {
			return err
		}
		s, err := newServer(roots, open, c.stdout, c.stderr)
		if err != nil {
			return err
		}
		return s.serve(newSignalContext(), c.stdin)
	}
}
