package history_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance/history"
)

// parse reads a history. "+a1" enqueues event a in transaction 1, and "a" delivers it; "=1", "-1"
// and "?1" are outcomes; "!a" discards. Capitals have a second key. A delivery may end in what
// is wrong with it.
func parse(text string) (records []history.Record) {
	about := func(kind history.Kind, name byte) history.Record {
		key := history.Key{Topic: "t", AggregateID: map[bool]string{true: "upper", false: "lower"}[name < 'a']}
		return history.Record{Kind: kind, ID: uuid.UUID{name}, Key: key, Sequence: int64(name)}
	}
	outcomes := map[byte]history.Kind{'=': history.Committed, '-': history.RolledBack, '?': history.CommitUnknown}
	for word := range strings.FieldsSeq(text) {
		r := about(history.Delivered, word[0])
		switch {
		case word[0] == '+':
			r = about(history.Enqueued, word[1])
			r.Tx = int64(word[2] - '0')
		case word[0] == '!':
			r = about(history.Discarded, word[1])
		case outcomes[word[0]] != "":
			r = history.Record{Kind: outcomes[word[0]], Tx: int64(word[1] - '0')}
		case word[1:] == ":body":
			r.Body++
		case word[1:] == ":headers":
			r.Headers++
		case word[1:] == ":topic":
			r.Key.Topic = "other"
		case word[1:] == ":sequence":
			r.Sequence--
		}
		records = append(records, r)
	}
	return records
}

func TestEachHistoryGetsItsVerdict(t *testing.T) {
	type v = history.Verdict
	for text, want := range map[string]v{
		"":                             {},
		"+a1 +b1 =1 a b":               {Committed: 2, Delivered: 2},
		"+a1 a =1":                     {Committed: 1, Delivered: 1},
		"+a1 +B2 =2 B =1 a":            {Committed: 2, Delivered: 2},
		"+a1 +B1 =1 B a":               {Committed: 2, Delivered: 2},
		"+a1 -1 +b2 =2 b":              {Committed: 1, Delivered: 1},
		"+a1 +b1 =1 a b a b a":         {Committed: 2, Delivered: 2, Duplicates: 3},
		"+a1 +b1 ?1":                   {},
		"+a1 +b1 ?1 a b":               {Committed: 2, Delivered: 2},
		"+a1 +b1 =1 !a b":              {Committed: 2, Delivered: 1},
		"+a1 +b1 =1 b":                 {Committed: 2, Delivered: 1, Lost: 1},
		"+a1 +B1 ?1 B":                 {Committed: 2, Delivered: 1, Lost: 1},
		"+a1 +B1 B":                    {Committed: 2, Delivered: 1, Lost: 1},
		"+a1 ?1 =1":                    {Committed: 1, Lost: 1},
		"+a1 -1 a":                     {Delivered: 1, Phantom: 1},
		"+a1 ?1 a -1":                  {Delivered: 1, Phantom: 1},
		"z z":                          {Delivered: 1, Phantom: 1, Duplicates: 1},
		"+a1 +b1 =1 b a b":             {Committed: 2, Delivered: 2, Reordered: 1, Duplicates: 1},
		"+a1 =1 +b2 +c2 =2 b c a":      {Committed: 3, Delivered: 3, Reordered: 2},
		"+a1 ?1 +b2 =2 b a":            {Committed: 2, Delivered: 2, Reordered: 1},
		"+a1 +b1 =1 b !a":              {Committed: 2, Delivered: 1, Reordered: 1},
		"+a1 =1 a:body a:body":         {Committed: 1, Delivered: 1, Corrupt: 1, Duplicates: 1},
		"+a1 =1 a a:headers":           {Committed: 1, Delivered: 1, Corrupt: 1, Duplicates: 1},
		"+a1 =1 a:topic":               {Committed: 1, Delivered: 1, Corrupt: 1},
		"+a1 =1 a a:sequence":          {Committed: 1, Delivered: 1, Corrupt: 1, Duplicates: 1},
		"+a1 +b1 =1 a b:sequence":      {Committed: 2, Delivered: 2, Corrupt: 1},
		"+a1 +b1 +c1 +d1 +e1 =1 +f2 f": {Committed: 6, Delivered: 1, Lost: 5},
	} {
		got := history.Check(parse(text), history.Options{AllowDuplicates: true})
		broken := want.Lost + want.Phantom + want.Reordered + want.Corrupt
		require.Len(t, got.Violations, min(broken, 3), text)
		require.Equal(t, broken > 0, got.Err() != nil, text)
		require.Equal(t, broken+want.Duplicates > 0, history.Check(parse(text), history.Options{}).Err() != nil, text)
		got.Violations = nil
		require.Equal(t, want, got, text)
	}
}

func TestAFailureShowsTheKeyAndOnlyTheRecordsThatMatter(t *testing.T) {
	err := history.Check(parse("+a1 +X1 =1 +b2 =2 X b a"), history.Options{}).Err()
	require.Equal(t, `of 3 committed events: 0 lost, 0 phantom, 1 reordered, 0 corrupt, 0 duplicates
reordered: it overtook an earlier event, key "lower" in "t":
  0s: 61 enqueued in transaction 1
  0s: 62 enqueued in transaction 2
  0s: 62 delivered with sequence 98
  0s: 61 delivered with sequence 97`, strings.ReplaceAll(err.Error(), "000000-0000-0000-0000-000000000000", ""))
}

// The model: a history is right if each key's first deliveries spell its committed events.
func TestTheCheckerAgreesWithAModelOnRandomHistories(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var words, committed []string
		for i, name := range strings.Split("aAbBcC", "") {
			outcome := []string{"=", "=", "-"}[random.IntN(3)]
			if words = append(words, "+"+name+string(rune('0'+i)), outcome+string(rune('0'+i))); outcome == "=" {
				committed = append(committed, name)
			}
		}
		delivered := slices.Clone(committed)
		for range random.IntN(3) {
			if at := random.IntN(len(delivered) + 1); at < len(delivered) && random.IntN(3) == 0 {
				delivered = slices.Delete(delivered, at, at+1)
			} else {
				delivered = slices.Insert(delivered, at, string("aAbBcC"[random.IntN(6)]))
			}
		}
		firsts := func(names []string) (byKey [2]string) {
			for _, name := range names {
				if key := &byKey[name[0]/'a']; !strings.Contains(*key, name) {
					*key += name
				}
			}
			return byKey
		}
		text, right := strings.Join(append(words, delivered...), " "), firsts(delivered) == firsts(committed)
		require.Equal(t, right, history.Check(parse(text), history.Options{AllowDuplicates: true}).Err() == nil, "seed %d: %s", seed, text)
		verdicts[right]++
	}
	require.Greater(t, min(verdicts[true], verdicts[false]), 500)
}
