package browser

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// sharedBrowser can reach loopback alone.
var sharedBrowser = sync.OnceValues(func() (context.Context, error) {
	program, err := servers.Chromium()
	if err != nil {
		return nil, err
	}
	// Chromium's sandbox does not start as root, and the pages are our own.
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))...)
	browser, closeBrowser := chromedp.NewContext(allocator)
	testenv.AtExit(func() error {
		closeBrowser()
		stop()
		return nil
	})
	return browser, chromedp.Do(browser)
})

// tab is a window of its own, so that it counts as visible.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, url string) *tab {
	t.Helper()
	testenv.Slow(t)
	browser, err := sharedBrowser()
	require.NoError(t, err)
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewBrowserContext())
	require.NoError(t, chromedp.Do(ctx))
	var exceptions testenv.Log
	thrown := chromedp.Events(ctx, runtime.ExceptionThrown)
	go func() {
		for event, err := range thrown {
			if err == nil { // The only error is that the tab has closed.
				fmt.Fprintln(&exceptions, event.ExceptionDetails.Text, event.ExceptionDetails.URL, event.ExceptionDetails.LineNumber)
			}
		}
	}()
	b := &tab{t, ctx}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(b.text())
		}
		closeTab()
		require.Empty(t, exceptions.Logged())
	})
	b.run(chromedp.Navigate(url))
	return b
}

func (b *tab) run(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testenv.Patience)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, action))
}

// holds is false while the page is being replaced.
func (b *tab) holds(expression string) bool {
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
	return err == nil && result
}

// text returns what the page shows, with each run of white space as one space.
func (b *tab) text() string {
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText")) // It is empty between pages.
	return strings.Join(strings.Fields(text), " ")
}

func (b *tab) await(text string) {
	b.t.Helper()
	testenv.WaitFor(b.t, "the page to say "+text, func() bool { return strings.Contains(b.text(), text) })
}

// press puts the focus on the first link or button with this text, and presses Enter. It waits for the next page.
func (b *tab) press(text string) {
	b.t.Helper()
	focus := fmt.Sprintf(`(() => {
		const found = [...document.querySelectorAll("a, button:enabled")].find((e) => e.innerText.trim() === %q);
		found?.focus();
		return window.isOld = document.readyState === "complete" && found === document.activeElement;
	})()`, text)
	testenv.WaitFor(b.t, "a link or a button "+text, func() bool { return b.holds(focus) })
	b.run(chromedp.KeyEvent("\r"))
	testenv.WaitFor(b.t, "the page after "+text, func() bool { return b.holds(`!window.isOld && document.readyState === "complete"`) })
}
