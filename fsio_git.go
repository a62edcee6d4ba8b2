package hashline

// This file loads ignore rules: from .gitignore and .ignore files, and from git's
// configuration. With fsio_git_index.go, it is the only code that reads outside a
// workspace, and nothing that it reads is displayed.

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// An ignoreMatcher holds the ignore rules for the entries of one directory. The
// zero value ignores nothing.
type ignoreMatcher struct {
	elements    []string         // the directory's path, from the directory of the outermost rules
	ignoreRules *ignoreRuleChain // from .ignore files; they take precedence over gitRules
	gitRules    *ignoreRuleChain // from .gitignore files and git's exclude files
	index       *gitIndex        // its paths are exempt from gitRules
	gitIgnored  bool             // gitRules ignore the directory, which is visited only for its tracked files
	ignoreCase  bool             // git's core.ignoreCase
	onDisk      bool             // git's configuration can be read; false in an FS
}

// An ignoreSource is the kind of rule that ignores a path.
type ignoreSource int

const (
	notIgnored ignoreSource = iota
	ignoredByIgnoreFile
	ignoredByGit
)

// matchRules returns the kind of rule that ignores the entry name. The last matching
// rule of the innermost file that has one decides.
func (m ignoreMatcher) matchRules(name string, isDir bool) ignoreSource {
	elements := append(m.elements, name)
	for source, chain := range [...]*ignoreRuleChain{ignoredByIgnoreFile: m.ignoreRules, ignoredByGit: m.gitRules} {
		if ignoreSource(source) == ignoredByGit && m.gitIgnored {
			return ignoredByGit
		}
		for ; chain != nil; chain = chain.parent {
			if rule := chain.set.findLastMatch(elements[chain.depth:], isDir); rule != nil && rule.negated {
				return notIgnored
			} else if rule != nil {
				return ignoreSource(source)
			}
		}
	}
	return notIgnored
}

// ignores reports whether a search skips the entry name. As in git, git's rules do not apply
// to a tracked file. If the index is needed but unreadable, ignores returns true and an error.
func (m ignoreMatcher) ignores(name string, isDir bool) (bool, error) {
	if source := m.matchRules(name, isDir); source != ignoredByGit {
		return source != notIgnored, nil
	}
	isTracked, err := m.index.tracks(append(m.elements, name))
	return !isTracked, err
}

// forSubdirectory returns the matcher for the subdirectory name, without that directory's own
// ignore files. Only one goroutine at a time may use a matcher, but the result is independent of m.
func (m ignoreMatcher) forSubdirectory(name string) ignoreMatcher {
	m.gitIgnored = m.matchRules(name, true) == ignoredByGit
	m.elements = slices.Concat(m.elements, []string{name, ""})[:len(m.elements)+1] // spare capacity for matchRules
	return m
}

// loadIgnoreFiles returns m with the rules of dir, which is at path. entries is its
// sorted listing, so .git precedes .gitignore. Unless dir is the search root, a .git
// entry marks a nested repository, which does not inherit gitRules.
func (m ignoreMatcher) loadIgnoreFiles(dir directory, path string, isSearchRoot bool, entries []dirEntry) ignoreMatcher {
	for _, e := range entries {
		switch {
		case e.name == ".git" && m.onDisk && !isSearchRoot:
			m = m.withRepository(path)
		case e.name == ".git" && !m.onDisk:
			m.index, m.gitIgnored = newVirtualGitIndex(dir, len(m.elements)), false
		case e.fileType.IsRegular() && strings.HasPrefix(e.name, "."):
			m = m.withFile(dir, e.name)
		}
	}
	return m
}

// withFile returns m with the rules of the file name in dir, if it is an ignore file.
func (m ignoreMatcher) withFile(dir directory, name string) ignoreMatcher {
	switch name {
	case ".gitignore":
		m.gitRules = addIgnoreFile(m.gitRules, dir, name, len(m.elements), m.ignoreCase)
	case ".ignore":
		m.ignoreRules = addIgnoreFile(m.ignoreRules, dir, name, len(m.elements), false)
	}
	return m
}

// addIgnoreFile returns chain with the rules of the file name in dir, if it is
// readable. depth is the number of path elements from the outermost rules to dir.
func addIgnoreFile(chain *ignoreRuleChain, dir directory, name string, depth int, ignoreCase bool) *ignoreRuleChain {
	return chain.withRules(readOrNil(dir.open(name)), depth, ignoreCase)
}

// descend returns the matcher that the relative path name inherits from dir and from
// the directories between them. Rules that ignore name or one of its ancestors are
// discarded, because the caller requested name explicitly. descend closes dir.
func (m ignoreMatcher) descend(dir directory, name string) ignoreMatcher {
	defer func() { dir.close() }()
	if name == "." {
		return m
	}
	if !m.onDisk {
		m.index = newVirtualGitIndex(dir, 0)
	}
	for element := range strings.SplitSeq(name, "/") {
		m = m.withFile(dir, ".gitignore").withFile(dir, ".ignore")
		if m.matchRules(element, true) != notIgnored {
			m.ignoreRules, m.gitRules = nil, nil
		}
		subdirectory, err := dir.openSubdirectory(element)
		if err != nil {
			return ignoreMatcher{onDisk: m.onDisk}
		}
		dir.close()
		dir, m = subdirectory, m.forSubdirectory(element)
	}
	return m
}

// inheritedIgnoreRules starts at the root of the repository that contains p. Outside
// a repository it starts at the workspace root, if that contains p.
func (d *diskStorage) inheritedIgnoreRules(_ context.Context, p resolvedPath) ignoreMatcher {
	start, found := findRepositoryRoot(p.path)
	if !found {
		start, _ = d.baseDirectory()
	}
	name, isInside := relativePath(start, p.path)
	if !found && !isInside {
		start, name = p.path, "."
	}
	m := ignoreMatcher{onDisk: true}.withRepository(start)
	if dir, err := newNativeDirectory(os.OpenRoot(start)); err == nil {
		return m.descend(dir, name)
	}
	return m
}

func (d *diskStorage) nameInRepository(p resolvedPath) string {
	base, _ := d.baseDirectory()
	root, found := findRepositoryRoot(base)
	if name, isInside := relativePath(root, p.path); found && isInside {
		return name
	}
	return p.name
}

// findRepositoryRoot returns the nearest of dir and its ancestors that has a .git entry.
func findRepositoryRoot(dir string) (root string, found bool) {
	for !pathExists(filepath.Join(dir, ".git")) {
		if dir == filepath.Dir(dir) {
			return "", false
		}
		dir = filepath.Dir(dir)
	}
	return dir, true
}

// withRepository returns m with the index and settings of the working tree at root, which is
// m's directory. Its gitRules are those of core.excludesFile and info/exclude.
func (m ignoreMatcher) withRepository(root string) ignoreMatcher {
	gitDir := filepath.Join(root, ".git")
	commonDir := gitDir
	if target, ok := parseGitFile(readOptionalFile(gitDir)); ok {
		gitDir = makeAbsolute(root, target)
		commonDir = makeAbsolute(gitDir, strings.TrimSpace(string(readOptionalFile(gitDir+"/commondir"))))
	}
	config := loadGitConfig(commonDir)
	m.gitRules, m.gitIgnored, m.ignoreCase = nil, false, config.ignoreCase
	for _, path := range [...]string{makeAbsolute(root, config.excludesFile), commonDir + "/info/exclude"} {
		m.gitRules = m.gitRules.withRules(readOptionalFile(path), len(m.elements), m.ignoreCase)
	}
	open := func(name string) (fileReader, error) { return newFileReader(openRegularFile(gitDir + "/" + name)) }
	m.index = newGitIndex(open, len(m.elements), m.ignoreCase)
	return m
}

// newVirtualGitIndex returns the index of the working tree dir, which is in an FS.
func newVirtualGitIndex(dir directory, depth int) *gitIndex {
	return newGitIndex(func(name string) (fileReader, error) { return dir.open(".git/" + name) }, depth, false)
}

// parseGitFile returns the path of the git directory, from the content of the file that is
// named .git in a submodule or a linked worktree.
func parseGitFile(content []byte) (gitDir string, ok bool) {
	return strings.CutPrefix(strings.TrimSpace(string(content)), "gitdir: ")
}

// isLinkedWorktree reports whether dir, which is at dirPath and has entries, is from `git worktree add`.
// Its git directory is then in one named worktrees. That of a submodule is under one named modules,
// and has no commondir file.
func isLinkedWorktree(dir directory, dirPath string, entries []dirEntry) bool {
	if !slices.Contains(entries, dirEntry{name: ".git"}) { // a regular file
		return false
	}
	gitDir, ok := parseGitFile(readOrNil(dir.open(".git")))
	if !ok || filepath.Base(filepath.Dir(gitDir)) != "worktrees" {
		return false
	}
	return !strings.Contains(gitDir, "/modules/") || pathExists(makeAbsolute(dirPath, gitDir+"/commondir"))
}

// readOptionalFile returns the content of the regular file at path, or nil on any error.
func readOptionalFile(path string) []byte { return readOrNil(newFileReader(openRegularFile(path))) }

// readOrNil is like readRawFile, but returns nil on any error.
func readOrNil(r fileReader, err error) []byte {
	if content, err := readRawFile(r, err); err == nil {
		return content
	}
	return nil
}

// A gitConfig holds the git settings that affect ignore rules.
type gitConfig struct {
	home         string // the expansion of "~"
	excludesFile string // core.excludesFile
	ignoreCase   bool   // core.ignoreCase
}

// loadGitConfig reads the system, global and repository configuration, in git's order.
func loadGitConfig(gitDir string) gitConfig {
	home, _ := os.UserHomeDir()
	configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config")
	config := gitConfig{home: home, excludesFile: configHome + "/git/ignore"}
	if os.Getenv("GIT_CONFIG_NOSYSTEM") == "" {
		config.parseFile(cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"), 0)
	}
	if path, ok := os.LookupEnv("GIT_CONFIG_GLOBAL"); ok {
		config.parseFile(path, 0)
	} else {
		config.parseFile(configHome+"/git/config", 0)
		config.parseFile(home+"/.gitconfig", 0)
	}
	config.parseFile(gitDir+"/config", 0)
	return config
}

// parseFile applies the configuration file at path to c. It follows include.path,
// within limits that stop a cycle, but not includeIf.
func (c *gitConfig) parseFile(path string, includeDepth int) {
	const maxIncludeDepth, maxIncludesPerFile = 3, 10
	section, includeCount := "", 0
	for line := range strings.Lines(strings.TrimPrefix(string(readOptionalFile(path)), bomUTF8)) {
		if header, ok := strings.CutPrefix(strings.TrimSpace(line), "["); ok {
			section, line, _ = strings.Cut(header, "]")
		}
		key, value, hasValue := strings.Cut(line, "=")
		if value = unquoteGitConfigValue(value); strings.HasPrefix(value, "~/") {
			value = c.home + value[1:]
		}
		switch strings.ToLower(section + "." + strings.TrimSpace(key)) {
		case "core.excludesfile":
			c.excludesFile = value
		case "core.ignorecase":
			isTrue, _ := strconv.ParseBool(value)
			c.ignoreCase = isTrue || !hasValue || strings.EqualFold(value, "yes") || strings.EqualFold(value, "on")
		case "include.path":
			if includeCount++; includeDepth < maxIncludeDepth && includeCount <= maxIncludesPerFile {
				c.parseFile(makeAbsolute(filepath.Dir(path), value), includeDepth+1)
			}
		}
	}
}

var (
	// gitValuePattern matches the text before a comment: quoted strings, escapes and other characters.
	gitValuePattern = compileLazily(`^("(\\.|[^"])*"?|\\.|[^#;])*`)
	// gitQuotingPattern matches a quote, or a backslash and the character that it escapes.
	gitQuotingPattern = compileLazily(`"|\\((?s).)`)
)

// unquoteGitConfigValue returns the text after "=" in a git configuration file without its
// quotes, backslashes, trailing comment and surrounding spaces.
func unquoteGitConfigValue(raw string) string {
	return strings.TrimSpace(gitQuotingPattern().ReplaceAllString(gitValuePattern().FindString(raw), "$1"))
}
