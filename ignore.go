package hashline

import (
	"cmp"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file parses and evaluates ignore files, with the semantics of .gitignore.

// An ignoreRule is one line of an ignore file.
type ignoreRule struct {
	glob    glob
	negated bool // it starts with !
	dirOnly bool // it ends with /
}

// An ignoreRuleSet is the rules of one ignore file. The last matching rule takes precedence.
//
// Rules are indexed by the base name or extension that they require. With 200 such
// rules, a lookup is over 100 times as fast as testing each rule.
type ignoreRuleSet struct {
	rules      []ignoreRule
	ignoreCase bool // the rules are in lower case

	// indexesByKey has ascending indexes into rules. Each rule is under one key: its
	// base name, its extension or anyNameKey.
	indexesByKey map[string][]int
}

const anyNameKey = "/"

func newRuleSet() *ignoreRuleSet { return &ignoreRuleSet{indexesByKey: map[string][]int{}} }

// parseIgnoreRules parses the content of an ignore file. Like git, it skips
// malformed rules.
func parseIgnoreRules(content string, ignoreCase bool) *ignoreRuleSet {
	set := newRuleSet()
	set.ignoreCase = ignoreCase
	for _, line := range splitRuleLines(content) {
		if ignoreCase {
			line = strings.ToLower(line)
		}
		line, negated := strings.CutPrefix(line, "!")
		line, dirOnly := strings.CutSuffix(line, "/")
		if g, err := parseGlob(line, bracketsAsClass); err == nil {
			set.addRule(ignoreRule{glob: g, negated: negated, dirOnly: dirOnly})
		}
	}
	return set
}

// splitRuleLines returns the lines of content that are not blank or comments.
//
// PowerShell writes UTF-16, even when it appends to a UTF-8 file, so such lines are
// decoded. Any other line with a NUL is dropped. Git truncates it at the NUL, but
// then *.log in UTF-16 would ignore every file.
func splitRuleLines(content string) []string {
	if bom := detectBOM(content); isUTF16(bom) {
		if decoded, err := decodeBody(content[len(bom):], bom); err == nil {
			content = decoded
		}
	}
	var lines []string
	for content != "" {
		var line string
		line, content, _ = strings.Cut(content, "\n")
		if rest, ok := strings.CutPrefix(content, "\x00"); ok { // the second byte of a UTF-16LE line feed
			content = rest
			if len(line)%2 == 0 && hasNUL(line) {
				line, _ = decodeBody(line, bomUTF16LE) // fails only for an odd length
			}
		}
		line = trimUnescapedSpaces(strings.TrimSuffix(strings.TrimPrefix(line, bomUTF8), "\r"))
		if line != "" && line[0] != '#' && !hasNUL(line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// trimUnescapedSpaces removes the trailing spaces of line, except one that is
// escaped with a backslash.
func trimUnescapedSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashCount := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashCount%2 == 1 && trimmed != line {
		return line[:len(trimmed)+1]
	}
	return trimmed
}

// addRule appends rule, and indexes it by the literal suffix of its last component.
func (s *ignoreRuleSet) addRule(rule ignoreRule) {
	key := rule.glob[len(rule.glob)-1].pattern
	if lastSpecial := strings.LastIndexAny(key, `*?]\`); lastSpecial >= 0 {
		key = cmp.Or(path.Ext(key[lastSpecial+1:]), anyNameKey)
	}
	s.indexesByKey[key] = append(s.indexesByKey[key], len(s.rules))
	s.rules = append(s.rules, rule)
}

// findLastMatch returns the last rule that matches the path with components, or nil.
func (s *ignoreRuleSet) findLastMatch(components []string, isDir bool) *ignoreRule {
	if s.ignoreCase {
		components = strings.Split(strings.ToLower(strings.Join(components, "/")), "/")
	}
	name := components[len(components)-1]
	last := -1
	for _, key := range [...]string{name, path.Ext(name), anyNameKey} {
		candidates := s.indexesByKey[key]
		for i := len(candidates) - 1; i >= 0 && candidates[i] > last; i-- {
			rule := &s.rules[candidates[i]]
			applies := isDir || !rule.dirOnly
			if applies && rule.glob.matches(components) {
				last = candidates[i]
			}
		}
	}
	if last < 0 {
		return nil
	}
	return &s.rules[last]
}

// An ignoreRuleChain is an immutable linked list of the ignore files that apply to a
// directory, innermost first. The nil chain is empty.
type ignoreRuleChain struct {
	set    *ignoreRuleSet
	depth  int // of the directory that the rules of set are relative to
	parent *ignoreRuleChain
}

// withRules returns c preceded by the ignore file with content, whose directory is
// at depth.
func (c *ignoreRuleChain) withRules(content []byte, depth int, ignoreCase bool) *ignoreRuleChain {
	set := parseIgnoreRules(string(content), ignoreCase)
	if len(set.rules) == 0 {
		return c
	}
	return &ignoreRuleChain{set: set, depth: depth, parent: c}
}

// The rest of this file matches paths against Options.Deny and Options.DenyWrite. Unlike
// ignore rules, these must not be bypassed with an alias, so they ignore case and also
// test the name that Windows or macOS would open.

// foldPathCase maps all case variants of path to one string.
func foldPathCase(path string) string {
	if !isASCII(path) {
		path = strings.ToUpper(path) // so that ſ becomes s
	}
	return strings.ToLower(path)
}

// ligatureExpander replaces the lower-case characters whose full case folding is several ASCII letters.
var ligatureExpander = strings.NewReplacer("ß", "ss", "ﬀ", "ff", "ﬁ", "fi", "ﬂ", "fl", "ﬃ", "ffi", "ﬄ", "ffl", "ﬅ", "st", "ﬆ", "st")

// normalizeName returns the name of the file that Windows or macOS opens for name, which is
// case-folded. It removes a :stream suffix and then any trailing dots and spaces, as Windows
// does, and expands ligatures, as APFS does.
//
// On other systems a:b.pem is an ordinary name, so callers test both forms.
func normalizeName(name string) string {
	if !isASCII(name) {
		name = ligatureExpander.Replace(name)
	}
	file, _, _ := strings.Cut(name, ":")
	return cmp.Or(strings.TrimRight(file, ". "), name)
}

// normalizePath applies normalizeName to a copy of components.
func normalizePath(components []string) []string {
	normalized := make([]string, len(components))
	for i, name := range components {
		normalized[i] = normalizeName(name)
	}
	return normalized
}

// A denyList is the parsed form of Options.Deny or Options.DenyWrite, with all names case-folded.
// A nil list denies nothing.
type denyList struct {
	roots        []denyRoot
	outsideRules *ignoreRuleSet // matched against the absolute form of a path under no root
	names        *ignoreRuleSet // each component of each rule of roots, except * and **
}

// A denyRoot is one path of a workspace root. A root has several if it is reached
// through a symbolic link.
type denyRoot struct {
	path       string         // as passed to parseDenyList
	components []string       // case-folded
	rules      *ignoreRuleSet // relative to the root, and shared by all its paths
}

// matches reports whether path or one of its ancestors is denied. path must be absolute.
func (d *denyList) matches(path string, isDir bool) bool {
	if d == nil {
		return false
	}
	components := splitSlashPath(foldPathCase(filepath.ToSlash(filepath.Clean(path))))
	if d.matchesComponents(components, isDir) {
		return true
	}
	normalized := normalizePath(components)
	return !slices.Equal(normalized, components) && d.matchesComponents(normalized, isDir)
}

// matchesRuleComponent reports whether a component of a rule, other than * and **, matches name.
func (d *denyList) matchesRuleComponent(name string) bool {
	return d.names.findLastMatch([]string{foldPathCase(name)}, true) != nil
}

func (d *denyList) matchesComponents(components []string, isDir bool) bool {
	underRoot := false
	for _, root := range d.roots {
		if !root.contains(components) {
			continue
		}
		underRoot = true
		if root.rules.excludes(components[len(root.components):], isDir) {
			return true
		}
	}
	return !underRoot && d.outsideRules.excludes(components, isDir)
}

// contains reports whether the path with components, which may be from
// normalizePath, is r or is under it.
func (r *denyRoot) contains(components []string) bool {
	depth := len(r.components)
	return len(components) >= depth && slices.EqualFunc(r.components, components[:depth], func(rootName, name string) bool {
		return rootName == name || normalizeName(rootName) == name
	})
}

// excludes reports whether s excludes the path with components, or an ancestor of it.
func (s *ignoreRuleSet) excludes(components []string, isDir bool) bool {
	for depth := 1; depth <= len(components); depth++ {
		rule := s.findLastMatch(components[:depth], isDir || depth < len(components))
		if rule != nil && !rule.negated {
			return true
		}
	}
	return false
}

// A denyParser builds a denyList. See parseDenyList for the immutable fields.
type denyParser struct {
	// immutable
	home          string
	resolve       func(path string) string
	allowsOutside bool

	// output
	denyList
	rulesByDir map[string]*ignoreRuleSet // the distinct rule sets of roots, by resolved path
}

var errDenyOutsideRoots = errors.New("path is outside every workspace root. For a path relative to the root, start with ./")

// parseDenyList parses Options.Deny. Each of patterns is a .gitignore pattern relative
// to every root. It may also contain braces, or be a path that starts with ./, ../,
// ~/ or a root. The result is nil if there are no rules.
//
// roots and home are absolute and slash-separated, and ../ is relative to roots[0].
// resolve returns a path with its symbolic links resolved, or "" if it does not
// exist. It identifies the roots that are the same directory, and disambiguates a
// leading slash. A path outside every root is an error, unless allowsOutside is set.
func parseDenyList(patterns, roots []string, home string, resolve func(path string) string, allowsOutside bool) (*denyList, error) {
	content := strings.Join(patterns, "\n")
	if hasNUL(content) {
		return nil, invalidf("a deny pattern contains a NUL byte. If it comes from a file, save that file as UTF-8")
	}
	lines := splitRuleLines(content)
	if len(lines) == 0 {
		return nil, nil
	}
	p := &denyParser{home: home, resolve: resolve, allowsOutside: allowsOutside, rulesByDir: map[string]*ignoreRuleSet{}}
	p.outsideRules, p.names = newRuleSet(), newRuleSet()
	for _, root := range roots {
		dir := cmp.Or(resolve(root), root)
		if p.rulesByDir[dir] == nil {
			p.rulesByDir[dir] = newRuleSet()
		}
		p.roots = append(p.roots, denyRoot{path: root, components: splitSlashPath(foldPathCase(root)), rules: p.rulesByDir[dir]})
	}
	for _, line := range lines {
		if err := p.addLine(line); err != nil {
			return nil, invalidf("invalid deny pattern %.80q: %v", line, err)
		}
	}
	for _, set := range p.rulesByDir {
		for _, rule := range set.rules {
			for _, component := range slices.DeleteFunc(slices.Clone(rule.glob), globComponent.isAllStars) {
				p.names.addRule(ignoreRule{glob: glob{component}})
			}
		}
	}
	return &p.denyList, nil
}

// addLine adds the rules for each brace alternative of line.
func (p *denyParser) addLine(line string) error {
	pattern, negated := strings.CutPrefix(line, "!")
	if usesBackslashSeparators(pattern) {
		pattern = strings.ReplaceAll(pattern, `\`, "/")
	}
	alternatives, err := expandBraces(pattern)
	if err != nil {
		return err
	}
	for _, alternative := range alternatives {
		err = cmp.Or(err, p.addPattern(alternative, negated))
	}
	// A file name can contain braces, such as {{project}} in a template, so add the
	// unexpanded pattern too. If the braces have no comma, only it must be valid.
	hasBraces := alternatives[0] != pattern
	if hasBraces && p.addPattern(pattern, negated) == nil && len(alternatives) == 1 {
		return nil
	}
	return err
}

// usesBackslashSeparators reports whether pattern is a Windows path: it starts with
// a drive and a backslash, or it has no slash and its first backslash either follows
// ., .. or ~, or precedes a letter or digit, which needs no escape.
func usesBackslashSeparators(pattern string) bool {
	if hasDrivePrefix(pattern) && pattern[2] == '\\' {
		return true
	}
	first, rest, found := strings.Cut(pattern, `\`)
	if !found || first == "" || strings.Contains(pattern, "/") {
		return false
	}
	next, _ := utf8.DecodeRuneInString(rest)
	return first == "." || first == ".." || first == "~" || unicode.IsLetter(next) || unicode.IsDigit(next)
}

// hasDrivePrefix reports whether s starts like C:/ or C:\.
func hasDrivePrefix(s string) bool {
	return len(s) > 2 && unicode.IsLetter(rune(s[0])) && slices.Contains([]string{":/", `:\`}, s[1:3])
}

// addPattern adds the rules for pattern, in which braces are literal.
func (p *denyParser) addPattern(pattern string, negated bool) error {
	rule := ignoreRule{negated: negated, dirOnly: strings.HasSuffix(pattern, "/")}
	clean := path.Clean(pattern)
	startsAtParent := clean == ".." || strings.HasPrefix(clean, "../")
	switch {
	case pattern == "" || clean == "/":
		return errors.New("no file name. To deny everything, use *")
	case strings.HasPrefix(pattern, "~/") && p.home == "":
		return errors.New("cannot expand ~: the home directory is unknown. Use an absolute path")
	case strings.HasPrefix(pattern, "~/"):
		return p.addRelativeTo([]string{p.home, p.resolve(p.home)}, pattern[2:], rule)
	case startsAtParent && len(p.roots) > 0:
		return p.addRelativeTo([]string{p.roots[0].path}, clean, rule)
	case clean == ".":
		p.addToRoots(newMatchAllRule(negated))
		return nil
	case hasDrivePrefix(pattern):
		return p.addRelativeTo([]string{pattern[:3]}, pattern[3:], rule)
	case strings.Contains(strings.TrimRight(pattern, "/"), "/") && clean[0] != '/':
		clean = "/" + clean // keep it anchored, even if Clean removed its only slash
	}
	var err error
	if rule.glob, err = parseDenyGlob(clean); err != nil {
		return err
	}
	if pattern[0] == '/' {
		return p.addWithLeadingSlash(clean, rule)
	}
	p.addToRoots(rule)
	if !strings.HasPrefix(pattern, "./") {
		p.outsideRules.addDenyRule(rule)
	}
	return nil
}

// parseDenyGlob parses pattern as a glob for case-folded paths.
func parseDenyGlob(pattern string) (glob, error) {
	return parseGlob(strings.ReplaceAll(foldPathCase(pattern), "[:upper:]", "[:lower:]"), bracketsAsClassOrLiteral)
}

// newMatchAllRule returns the rule **/*, or its negation.
func newMatchAllRule(negated bool) ignoreRule {
	return ignoreRule{glob: glob{{pattern: "**"}, {pattern: "*"}}, negated: negated}
}

func (p *denyParser) addToRoots(rule ignoreRule) {
	for _, rules := range p.rulesByDir {
		rules.addDenyRule(rule)
	}
}

// addRelativeTo adds pattern, with the flags of rule, to each root in which it can
// match. pattern is relative to a directory that has the paths dirAliases; empty
// ones are skipped. It fails if there is no such root, unless p.allowsOutside is set.
func (p *denyParser) addRelativeTo(dirAliases []string, pattern string, rule ignoreRule) error {
	result := errDenyOutsideRoots
	for _, dir := range dirAliases {
		if dir == "" {
			continue
		}
		g, err := parseDenyGlob(path.Join("/", escapeGlob(dir), pattern))
		if err != nil {
			return err
		}
		if p.allowsOutside {
			p.outsideRules.addDenyRule(ignoreRule{glob: g, negated: rule.negated, dirOnly: rule.dirOnly})
			result = nil
		}
		for _, root := range p.roots {
			for _, suffix := range g.relativeTo(root.components) {
				root.rules.addDenyRule(ignoreRule{glob: suffix, negated: rule.negated, dirOnly: rule.dirOnly})
				result = nil
			}
			for depth := 1; depth <= len(root.components); depth++ {
				if g.matches(root.components[:depth]) { // the root or an ancestor
					root.rules.addRule(newMatchAllRule(rule.negated))
					result = nil
				}
			}
		}
	}
	return result
}

// addWithLeadingSlash adds rule, which was parsed from pattern. The leading slash is
// ambiguous: git means the workspace root, but a user may mean the file system root.
// If pattern leads into a workspace root as an absolute path, both interpretations
// are denied. A negated rule applies only to the more likely one.
//
// pattern never matches an ancestor of a root. Otherwise /tmp/ and /* would deny
// all of a project in /tmp.
func (p *denyParser) addWithLeadingSlash(pattern string, rule ignoreRule) error {
	existsInRoot := func(relativePath string) bool {
		return slices.ContainsFunc(p.roots, func(root denyRoot) bool { return p.resolve(path.Join(root.path, relativePath)) != "" })
	}
	components := splitSlashPath(pattern)
	firstExistsInRoot := existsInRoot(components[0])
	negatesRelativePath := rule.negated && firstExistsInRoot
	isAbsolute := false
	for _, root := range p.roots {
		if negatesRelativePath || len(root.components) == 0 || !rule.glob.hasLiteralPrefix(root.components[:1]) {
			continue
		}
		startsWithRoot := rule.glob.hasLiteralPrefix(root.components)
		if startsWithRoot && len(rule.glob) == len(root.components) && !existsInRoot(pattern) { // the root itself
			root.rules.addRule(newMatchAllRule(rule.negated))
			isAbsolute = true
		}
		for _, suffix := range rule.glob.relativeTo(root.components) {
			if startsWithRoot || !suffix[len(suffix)-1].isAllStars() {
				root.rules.addDenyRule(ignoreRule{glob: suffix, negated: rule.negated, dirOnly: rule.dirOnly})
				isAbsolute = true
			}
		}
	}
	// One component, such as /bin or /var, is common in a .gitignore. But if the first
	// two exist in the file system, and no root has the first, the path is absolute.
	if !isAbsolute && !firstExistsInRoot && len(components) > 1 && p.resolve(path.Join("/", components[0], components[1])) != "" {
		if !p.allowsOutside {
			return errDenyOutsideRoots
		}
		p.addRelativeTo([]string{p.resolve(path.Dir(pattern))}, path.Base(pattern), rule) // the same path without links, if it exists
	}
	if !isAbsolute || !rule.negated {
		p.addToRoots(rule)
		p.outsideRules.addDenyRule(rule)
	}
	return nil
}

// addDenyRule adds rule. If rule is not negated and normalizeName changes
// one of its literal components, it adds the normalized rule too.
func (s *ignoreRuleSet) addDenyRule(rule ignoreRule) {
	s.addRule(rule)
	normalized := slices.Clone(rule.glob)
	for i, component := range rule.glob {
		if name, ok := component.asLiteral(); ok && normalizeName(name) != name {
			normalized[i].pattern = escapeGlob(normalizeName(name))
		}
	}
	if !rule.negated && !slices.Equal(normalized, rule.glob) {
		s.addRule(ignoreRule{glob: normalized, dirOnly: rule.dirOnly})
	}
}
