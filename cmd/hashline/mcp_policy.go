// This file turns the server's flags into the access rules of each workspace.

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashline-go/hashline"
)

// An accessPolicy holds the flags that restrict the server within its roots.
type accessPolicy struct {
	denyPatterns      []string // --deny
	denyFiles         []string // --deny-from
	allowClientConfig bool     // --allow-client-config
}

// clientConfigPatterns matches the files with which a model could grant itself commands or
// access: those from which a client loads servers, hooks, plugins, agents or permissions.
// Commands and skills are prompts, and stay writable. Each pattern applies at any depth,
// since a client can start in any directory.
var clientConfigPatterns = []string{
	// Claude Code
	".mcp.json", ".claude.json", ".claude/settings*.json", ".claude/agents", ".claude/hooks", ".claude/plugins",

	// Gemini CLI
	".geminiignore", ".gemini/*.json", ".gemini/.env", ".gemini/sandbox*",
	".gemini/agents", ".gemini/extensions", ".gemini/hooks", ".gemini/policies",

	// OpenCode
	"opencode.json", "opencode.jsonc", ".opencode/tui.json", ".opencode/tui.jsonc", ".config/opencode",
	".opencode/agent", ".opencode/agents", ".opencode/mode", ".opencode/modes", ".opencode/plugin", ".opencode/plugins",
	".opencode/tool", ".opencode/tools", ".opencode/package.json", ".opencode/node_modules",

	// Codex, Cursor and VS Code
	".codex/config.toml", ".cursor/mcp.json", ".vscode/mcp.json",
}

// newWorkspaceOpener returns a function that opens the server's workspaces with opts and
// policy. fixedRoots is the value of --root. It writes warnings to log.
func newWorkspaceOpener(opts hashline.Options, policy accessPolicy, fixedRoots []string, log io.Writer) (workspaceOpener, error) {
	initialRoots := fixedRoots
	if len(fixedRoots) == 0 {
		initialRoots = []string{workingDir}
	}
	var lines []string
	for _, path := range policy.denyFiles {
		fileLines, err := readDenyFile(path)
		if err != nil {
			return nil, fmt.Errorf("--deny-from: %w", err)
		}
		// The files are written for other programs, which ignore a line that can match nothing.
		_, errs := filterValidPatterns(fileLines, initialRoots)
		for _, err := range errs {
			fmt.Fprintf(log, "hashline: warning: skipped a line of %s: %v\n", path, err)
		}
		lines = append(lines, fileLines...)
	}
	// The last matching pattern wins, so no ! line in a file overrides --deny.
	return func(roots []string) (_ workspace, err error) {
		opts := opts
		opts.Folders = roots[1:]
		if roots[0] == initialRoots[0] {
			validLines, _ := filterValidPatterns(lines, roots) // a line that was skipped may match in these roots
			opts.Deny = slices.Concat(validLines, policy.denyPatterns)
		} else if opts.Deny, err = rebaseDenyPatterns(slices.Concat(lines, policy.denyPatterns), roots); err != nil {
			return nil, err
		}
		if !policy.allowClientConfig {
			opts.DenyWrite = policy.listProtectedPatterns(roots)
		}
		return openWorkspace(roots[0], opts)
	}, nil
}

// listProtectedPatterns returns [hashline.Options.DenyWrite] for roots: the files of
// --deny-from, and the client configuration.
func (p accessPolicy) listProtectedPatterns(roots []string) (patterns []string) {
	base := resolvePath(roots[0])
	for _, path := range resolvePaths(p.denyFiles) {
		patterns = append(patterns, anchorPattern(path, "", base))
	}
	patterns, _ = filterValidPatterns(patterns, roots)
	for _, pattern := range clientConfigPatterns {
		// From the file system root, so that it also matches if a root is .claude itself.
		patterns = append(patterns, anchorPattern("/", "**/"+pattern, base))
	}
	return append(patterns, "./tui.json", "./tui.jsonc") // OpenCode's; below a root, other programs use these names
}

// readDenyFile returns the lines of the file at path. A missing file has none, but a
// dangling symlink is an error.
func readDenyFile(path string) ([]string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text := strings.TrimPrefix(string(data), byteOrderMark)
	if strings.Contains(text, "\x00") { // probably UTF-16, whose patterns would match nothing
		return nil, fmt.Errorf("%s is not UTF-8 text", path)
	}
	return strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n"), nil
}

// filterValidPatterns returns the patterns that a workspace with roots accepts, and an error
// for each one that is malformed or is a path outside roots. It finds those by bisection,
// since opening a workspace costs far more than parsing a pattern.
func filterValidPatterns(patterns, roots []string) (valid []string, errs []error) {
	w, err := hashline.NewWorkspace(roots[0], hashline.Options{Folders: roots[1:], Deny: patterns})
	if err == nil {
		w.Close()
	}
	switch {
	case !errors.Is(err, hashline.ErrInvalid) || len(patterns) == 0: // an error about roots recurs when the server opens them
		return patterns, nil
	case len(patterns) == 1:
		return nil, []error{err}
	}
	firstValid, firstErrs := filterValidPatterns(patterns[:len(patterns)/2], roots)
	secondValid, secondErrs := filterValidPatterns(patterns[len(patterns)/2:], roots)
	return slices.Concat(firstValid, secondValid), slices.Concat(firstErrs, secondErrs)
}

// rebaseDenyPatterns converts patterns, which were written for the working directory, for
// client roots that do not include it. The result denies two sets of paths:
//
//   - What the patterns match relative to each root, so that a worktree has the rules of
//     its main checkout.
//   - What they match relative to the working directory. A ! pattern with a slash has no
//     effect on this set.
func rebaseDenyPatterns(patterns, roots []string) (rebased []string, err error) {
	dir, resolvedRoots := resolvePath(workingDir), resolvePaths(roots)
	for _, pattern := range patterns {
		rebased = append(rebased, pattern)
		if relative, ok := parseAnchoredPattern(pattern, dir); ok {
			rebased = append(rebased, "./"+relative)
			if slices.ContainsFunc(resolvedRoots, func(root string) bool { return canMatchBelow(relative, dir, root) }) {
				rebased = append(rebased, anchorPattern(dir, relative, resolvedRoots[0]))
			}
		}
	}
	rebased, _ = filterValidPatterns(rebased, roots)
	deniedRoots, err := findDeniedRoots(patterns, resolvedRoots)
	for _, root := range deniedRoots {
		rebased = append(rebased, anchorPattern(root, "", resolvedRoots[0]))
	}
	return rebased, err
}

// findDeniedRoots returns those of roots that patterns deny relative to the working directory.
func findDeniedRoots(patterns, roots []string) (denied []string, err error) {
	if patterns, _ = filterValidPatterns(patterns, []string{workingDir}); len(patterns) == 0 {
		return nil, nil
	}
	w, err := hashline.NewWorkspace(workingDir, hashline.Options{Deny: patterns, AllowSecrets: true, DryRun: true})
	if err != nil {
		return nil, err
	}
	defer w.Close()
	for _, root := range roots {
		_, err := w.Read(context.Background(), root, hashline.ReadOptions{ListFolder: true, Limit: 1})
		if errors.Is(err, fs.ErrPermission) && !errors.Is(err, hashline.ErrOutside) {
			denied = append(denied, root)
		}
	}
	return denied, nil
}

// parseAnchoredPattern returns pattern relative to dir, the resolved working directory. It
// returns false if pattern is negated, or has no slash before its end and so matches at any depth.
func parseAnchoredPattern(pattern, dir string) (relative string, ok bool) {
	if !strings.Contains(pattern, "/") {
		pattern = strings.ReplaceAll(pattern, `\`, "/") // a Windows path
	}
	if strings.HasPrefix(pattern, "!") || !strings.Contains(strings.TrimRight(pattern, "/ "), "/") {
		return "", false
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(pattern, "~/") {
		pattern = filepath.ToSlash(home) + pattern[1:]
	}
	absolute, _ := filepath.Abs(workingDir)
	for _, prefix := range []string{absolute, dir, ".", ""} {
		if relative, ok := strings.CutPrefix(pattern, filepath.ToSlash(prefix)+"/"); ok {
			return relative, true
		}
	}
	return pattern, true
}

// canMatchBelow reports whether pattern, relative to dir, has enough components to match a
// descendant of root. A shorter one must be left out: if it matched root, it would deny all
// of root, even if a later ! pattern allows root again.
func canMatchBelow(pattern, dir, root string) bool {
	rootName, err := filepath.Rel(dir, root)
	if err != nil || !filepath.IsLocal(rootName) {
		return strings.HasPrefix(pattern, "../") || filepath.Base(rootName) == ".." // root contains dir
	}
	countSlashes := func(path string) int { return strings.Count(strings.TrimRight(path, "/"), "/") }
	return strings.Contains(pattern, "**") || countSlashes(pattern) > countSlashes(filepath.ToSlash(rootName))
}

var globEscaper = strings.NewReplacer("*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`, `\`, `\\`)

// anchorPattern returns pattern, which is relative to the absolute path dir, as a pattern
// for a workspace whose first root resolves to base. The result starts with one "../" for
// each component of base, since a leading slash would also be matched relative to each root. If pattern is
// "", the result matches dir itself.
func anchorPattern(dir, pattern, base string) string {
	depth := strings.Count(filepath.ToSlash(base), "/") + 1 // a drive letter is a component too
	anchored := strings.Repeat("../", depth) + globEscaper.Replace(filepath.ToSlash(dir))
	if pattern == "" {
		return anchored
	}
	return anchored + "/" + pattern
}
