package paging

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzABookmarkIsRefusedOrKept(f *testing.F) {
	for _, seed := range []string{"AAAAAAAA", "AgQAAQYI", "?", "gICAgICAgICAAQIAAAAA"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, bookmark string) {
		first, second := walksFor(Query{}), walksFor(Query{})
		if err := first.resume(bookmark); err != nil {
			require.ErrorIs(t, err, ErrBookmark)
			return
		}
		require.NoError(t, second.resume(first.bookmark()))
		for i, w := range first {
			require.True(t, w.at.At.Equal(second[i].at.At))
			require.Equal(t, w.at.Number, second[i].at.Number)
			require.Equal(t, w.isDone, second[i].isDone)
		}
	})
}
