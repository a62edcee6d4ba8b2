// Hashline reads, edits and searches files by line anchor, from a shell or as an
// MCP server. Run it with --help for the commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/hashline-go/hashline"
)

const usage = `hashline reads, edits and searches files by line anchor (LINE#HASH).

  hashline read (FILE | DIR) [--offset N] [--limit N] [--view outline|block|text]
  hashline edit [FILE] (--edits JSON | --edits-stdin) [--dry-run] [--unified]
  hashline grep [-iFlwU] [-A N] [-B N] [-C N] [-g GLOB] [-t TYPE] [--no-ignore] [--offset N]
                [--limit N] [--view block|count] (PATTERN | -e PATTERN) [PATH]
  hashline grep (-g GLOB | -t TYPE | --files [PATH])
  hashline mcp [--root DIR]... [--deny PATTERN]... [--deny-from FILE]...
               [--allow-secrets] [--allow-client-config]

Read or search a file, then edit it with the anchors from the output:

  hashline edit f.py --edits '[{"op":"replace","anchor":"5#ZSTX","new_text":"    pass"}]'

  op                 fields; without FILE, each edit also has file_path or glob
  replace            anchor [end_anchor] new_text
  replace            old_text new_text [anchor] [end_anchor] [replace_all] [whole_word] [regex]
  replace            glob old_text new_text expected_count [whole_word] [regex]
  append, prepend    new_text [anchor]
  delete             anchor [end_anchor]
  move, copy         anchor [end_anchor] after (an anchor, BOF or EOF) [to_file]
  indent             anchor [end_anchor] new_text [old_text]
  create             new_text
  delete_file        anchor
  rename_file        to_file

  --offset N         first line (read) or match (grep) to show, from 1; a negative
                     N reads the last lines of a file
  --limit N          maximum lines (read) or matches (grep; default 100)
  --view VIEW        outline: each definition's first and last row; block: the whole
                     definition; text: no anchors; count: occurrences in each file
  --dry-run          show the diff and write nothing
  --unified          print a standard unified diff
  --diff-context N   reply to an edit with the full diff, and N lines of context
  -i, -F, -l         ignore case; literal pattern; list only files
  -w, -n             whole words only; no effect, since rows have line numbers
  -U, --multiline    let a match span lines
  -A N, -B N, -C N   lines of context after, before, or around each match
  -g GLOB, -t TYPE   only these files; only this language, as in go or py
  --files            list files by name alone, as -g does with no pattern
  --no-ignore        also search ignored files
  --root DIR         a directory that the server may use (default: the working
                     directory, or the client's roots if one is within it)
  --deny PATTERN     paths that the server may not use, as in .gitignore
  --deny-from FILE   the same, from a file that may be missing
  --allow-secrets    let the server use files with secrets (docs/embedding.md)
  --allow-client-config
                     let the server write a client's settings (docs/clients.md)
  --max-bytes N      maximum size of a reply (default 32000, at least 1000)
  --sparse-anchors   show an anchor on the first of up to 10 lines, to save tokens;
                     cite a line below it as LINE#HASH>text, with part of its text
  --plain-hashes     use hashes of each line's text, not versioned anchors; an edit
                     then accepts an anchor that was never displayed
  --short            the same, with two letters
  --ledger DIR       where to cache file versions and displayed lines
                     (or set HASHLINE_LEDGER)
  --help, --version

Exit status: 0; 1 for a refused edit or no match; 2 for any other error.
`

const (
	exitRefused = 1 // a refused edit, or a search with no match
	exitError   = 2
)

// releaseVersion is the version of a build that has none of its own.
const releaseVersion = "0.3.0"

// minMaxBytes is the lower bound of [hashline.Options.MaxBytes].
const minMaxBytes = 1000

// errRefused makes the program exit with exitRefused. The command has already
// printed the reason.
var errRefused = errors.New("refused")

// A usageError reports an invalid command line.
type usageError string

func (e usageError) Error() string { return string(e) + ". See hashline --help" }

func main() {
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// A cli holds the standard streams and the flags of one invocation.
type cli struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	flags          *flag.FlagSet
	options        hashline.Options // set by the flags and by the command
}

// run executes the command line args, and returns the exit status.
func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	c := &cli{stdin: stdin, stdout: stdout, stderr: stderr, flags: flag.NewFlagSet("hashline", flag.ContinueOnError)}
	switch err := c.runCommand(args); err {
	case nil:
		return 0
	case errRefused:
		return exitRefused
	default:
		fmt.Fprintln(stderr, "hashline:", err)
		return exitError
	}
}

// runCommand parses args and runs the command that they name. The global flags
// may come before or after that name.
func (c *cli) runCommand(args []string) error {
	c.flags.SetOutput(io.Discard)
	c.options.ManyFiles = true
	c.flags.BoolVar(&c.options.ShortHashes, "short", false, "")
	c.flags.BoolVar(&c.options.PlainHashes, "plain-hashes", false, "")
	c.flags.BoolVar(&c.options.SparseAnchors, "sparse-anchors", false, "")
	c.flags.IntVar(&c.options.MaxBytes, "max-bytes", hashline.DefaultMaxBytes, "")
	c.flags.BoolVar(&c.options.AllowSecrets, "allow-secrets", false, "")
	c.flags.IntVar(&c.options.DiffContext, "diff-context", 0, "")
	c.flags.StringVar(&c.options.LedgerDir, "ledger", os.Getenv("HASHLINE_LEDGER"), "")
	showVersion := c.flags.Bool("version", false, "")

	var command commandFunc
	var operands []string
	err := c.flags.Parse(args)
	switch name := c.flags.Arg(0); {
	case err != nil || *showVersion:
	case name == "help":
		err = flag.ErrHelp
	case commands[name] == nil:
		return usageError(fmt.Sprintf("the command must be read, edit, grep or mcp, not %q", name))
	default:
		command = commands[name](c)
		operands, err = parseInterspersedFlags(c.flags, c.flags.Args()[1:])
	}
	switch {
	case err == flag.ErrHelp:
		_, err = io.WriteString(c.stdout, usage)
		return err
	case err != nil:
		return usageError(err.Error())
	case *showVersion:
		return c.printLine("hashline " + getBuildVersion())
	case c.options.SparseAnchors && (c.options.PlainHashes || c.options.ShortHashes):
		return usageError("--sparse-anchors cannot be combined with --plain-hashes or --short")
	case c.options.MaxBytes < minMaxBytes:
		return usageError(fmt.Sprintf("--max-bytes must be at least %d, not %d", minMaxBytes, c.options.MaxBytes))
	}
	return command(operands)
}

// parseInterspersedFlags is like flags.Parse, but accepts flags before, between
// and after the operands, up to "--". It returns the operands.
func parseInterspersedFlags(flags *flag.FlagSet, args []string) (operands []string, err error) {
	for len(args) > 0 {
		switch arg := args[0]; {
		case arg == "--":
			return append(operands, args[1:]...), nil
		case len(arg) < 2 || arg[0] != '-':
			operands, args = append(operands, arg), args[1:]
			continue
		}
		args = slices.Concat(splitCombinedFlags(flags, args[0]), args[1:])
		argCount := 1
		if flagTakesValue(flags, strings.TrimLeft(args[0], "-")) {
			argCount = min(2, len(args))
		}
		if err := flags.Parse(args[:argCount]); err != nil {
			return nil, err
		}
		args = args[argCount:]
	}
	return operands, nil
}

// splitCombinedFlags splits the first single-letter flag from arg: -iF becomes
// -i -F, and -C2 becomes -C 2. It returns any other arg unchanged.
func splitCombinedFlags(flags *flag.FlagSet, arg string) []string {
	name, _, _ := strings.Cut(arg[1:], "=")
	switch letter := arg[1:2]; {
	case flags.Lookup(name) != nil || flags.Lookup(letter) == nil:
		return []string{arg}
	case flagTakesValue(flags, letter):
		return []string{arg[:2], arg[2:]}
	}
	return []string{arg[:2], "-" + arg[2:]}
}

// flagTakesValue reports whether name is a defined flag that is not boolean.
func flagTakesValue(flags *flag.FlagSet, name string) bool {
	f := flags.Lookup(name)
	if f == nil {
		return false
	}
	_, isBool := f.Value.(interface{ IsBoolFlag() bool })
	return !isBool
}

func getBuildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return formatVersion(info.Main.Version)
	}
	return releaseVersion
}

// formatVersion returns moduleVersion without its "v" if it is from a tag. Otherwise it
// is "(devel)" or a pseudo-version, and formatVersion returns releaseVersion.
func formatVersion(moduleVersion string) string {
	version, hasPrefix := strings.CutPrefix(moduleVersion, "v")
	if isPseudoVersion := strings.Count(version, "-") >= 2; !hasPrefix || isPseudoVersion { // as in 0.0.0-TIME-COMMIT
		return releaseVersion
	}
	return version
}

// openWorkspace is like [hashline.NewWorkspace], but stores the ledger in a
// fallback directory if opts.LedgerDir is not writable.
//
// Once the fallback directory exists, it takes precedence. An agent's calls may run
// both inside and outside a sandbox, and if they used two ledgers, each would treat
// the edits recorded in the other as external changes.
func openWorkspace(root string, opts hashline.Options) (*hashline.Workspace, error) {
	if opts.LedgerDir == "" {
		return hashline.NewWorkspace(root, opts)
	}
	preferred, alternate := opts, opts
	alternate.LedgerDir = getFallbackLedgerDir(opts.LedgerDir)
	if _, err := os.Lstat(alternate.LedgerDir); err == nil {
		preferred, alternate = alternate, preferred
	}
	w, err := hashline.NewWorkspace(root, preferred)
	if err != nil {
		if w, err := hashline.NewWorkspace(root, alternate); err == nil {
			return w, nil
		}
	}
	return w, err
}

// getFallbackLedgerDir returns the path under os.TempDir that substitutes for
// ledgerDir. It includes a hash of ledgerDir, so that separate ledgers stay separate.
func getFallbackLedgerDir(ledgerDir string) string {
	dir, _ := filepath.Abs(ledgerDir)
	return filepath.Join(os.TempDir(), fmt.Sprintf("hashline-%d-%s%s", os.Getuid(), hashline.Hash(1, dir), hashline.Hash(1, dir+dir)))
}

// openOneShotWorkspace opens the workspace of the read, edit and grep commands. It
// is unconfined, and stores its ledger on disk, since each call is a new process.
func openOneShotWorkspace(opts hashline.Options) (*hashline.Workspace, error) {
	opts.Unconfined = true
	opts.NoUndo = true // undo data is in memory, and would be lost on exit
	if opts.LedgerDir == "" {
		if cacheDir, err := os.UserCacheDir(); err == nil {
			opts.LedgerDir = filepath.Join(cacheDir, "hashline")
		} else {
			opts.LedgerDir = getFallbackLedgerDir("/")
		}
	}
	return openWorkspace(".", opts)
}

// newSignalContext returns a context that a termination signal cancels. The handler
// stays installed until the process exits, so that no signal interrupts a write.
func newSignalContext() context.Context {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	return ctx
}

// printLine writes text and a newline to c.stdout.
func (c *cli) printLine(text string) error {
	_, err := io.WriteString(c.stdout, text+"\n")
	return err
}
