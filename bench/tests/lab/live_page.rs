//! The live page in a browser.

use pgweir_server::{Addresses, Route};
use tokio::sync::oneshot;

use crate::browser::{Browser, LAPTOP, PHONE};
use crate::live::{POSTGRES, send, serve, serve_on};

fn page(server: Addresses) -> String {
    format!("http://{}/", server.admin)
}

/// Waits until the newest run has this in its name, and this verdict.
async fn run_is(browser: &Browser, name: &str, verdict: &str) {
    let (named, judged) = ("$('#runs td')?.innerText", "$('#goals .badge').innerText");
    browser.wait_until(&format!("{named}.endsWith('{name}') && {judged} == '{verdict}'")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn starvation_outlasts_a_bigger_pool_and_is_cured_by_a_bulkhead() {
    let browser = Browser::open(&page(serve(&[]).await), LAPTOP).await;
    browser.click("#starve").await;
    run_is(&browser, "Slow queries", "✗ not met").await;
    browser.wait_until("$('#cause').innerText == 'overload' && !!$('.in-sql') && !!$('.for-connection i')").await;
    assert_eq!(
        browser.eval("['#goals', '#diagnosis', '#connections', '#levers', '#runs td'].every(inView)").await,
        true
    );

    browser.enter("#pool", "200").await;
    browser
        .wait_until("inView('#refusal') && $('#refusal').innerText.includes('1 to 20') && $('#pool').value == 10")
        .await;
    browser.enter("#pool", "20").await;
    run_is(&browser, "pool size 20", "✗ not met").await;
    browser.enter("#slow-limit", "15").await;
    run_is(&browser, "bulkhead 15", "✓ met").await;
    let shows_all = "$('#runs tbody').rows.length == 3 && $('#levers').innerText.includes('pool.limited(15)')";
    assert_eq!(browser.eval(shows_all).await, true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leak_outlasts_a_bigger_pool_and_is_cured_by_the_fixed_handler() {
    let browser = Browser::open(&page(serve(&[]).await), PHONE).await;
    let heights = "[...document.querySelectorAll('button, label')].map((control) => control.offsetHeight)";
    assert_eq!(browser.eval(&format!("Math.min(...{heights}) >= 44")).await, true);
    browser.click("#leak").await;
    run_is(&browser, "Leak", "✗ not met").await;
    browser.wait_until("$('#cause').innerText == 'leak' && !!$('.held')?.innerText.includes('jobs.rs:')").await;
    browser.enter("#pool", "20").await;
    run_is(&browser, "pool size 20", "✗ not met").await;
    browser.click("#fix-job").await;
    run_is(&browser, "fixed /job", "✓ met").await;
    browser.click("#put-back").await;
    browser.wait_until("!$('[aria-pressed=true]') && !$('#fix-job').checked && $('#pool').value == 10").await;
}

#[tokio::test]
async fn a_stopped_server_is_plain_wherever_the_page_is_scrolled() {
    let (stop, stopped) = oneshot::channel::<()>();
    let server = serve_on(&POSTGRES.url(), &[], async { stopped.await.unwrap() }).await;
    let browser = Browser::open(&page(server), PHONE).await;
    browser.click("#ask").await;
    browser.wait_until("$('#investigation')?.innerText.includes('no holder waits for a lock')").await;
    let looks_stopped = "inView('#notice') && $('#notice').innerText.startsWith('No answer') \
                         && getComputedStyle($('#connections')).opacity < 0.5 && $('#leak').matches(':disabled')";
    browser.click("#paused").await;
    browser.wait_until("inView('#notice') && $('#notice').innerText.startsWith('Paused')").await;
    assert_eq!(browser.eval(looks_stopped).await, false);

    stop.send(()).unwrap();
    browser.wait_until(looks_stopped).await;
    for share in [0.25, 1.0] {
        let scroll = format!("scrollTo(0, {share} * document.body.scrollHeight), scrollY > 300");
        assert_eq!(browser.eval(&format!("{scroll} && {looks_stopped}")).await, true);
    }
}

#[tokio::test]
async fn a_page_from_another_origin_starts_nothing() {
    let server = serve(&[]).await;
    let (Addresses { public, admin }, port) = (server, server.public.port());
    let post =
        format!("fetch('http://{admin}/controls/leak?to=on', {{ method: 'POST', mode: 'no-cors' }}).then(() => true)");
    let browser = Browser::open("about:blank", LAPTOP).await;
    // The public listener stands in for the other site: under another host's name, and on just another port.
    for host in ["localhost", "127.0.0.1"] {
        browser.go_to(&format!("http://{host}:{port}/ping")).await;
        assert_eq!(browser.eval(&post).await, true);
    }
    browser.go_to(&format!("http://localhost:{port}/ping")).await;
    browser.eval(&format!("fetch('http://{public}/buggy/job?items=0', {{ mode: 'no-cors' }}).then(() => true)")).await;

    browser.go_to(&page(server)).await;
    assert_eq!(browser.eval("!$('[aria-pressed=true]') && !$('#holders td')").await, true);
    browser.eval(&post).await;
    browser.wait_until("$('#leak').ariaPressed == 'true'").await;
}

#[tokio::test]
async fn a_refresh_keeps_the_scroll_position_and_the_selection_and_markup_stays_text() {
    let label = "<img src=x id=injected>";
    let sql = r#"select pg_sleep(600) as "</td><script>document.title=1</script><i id=injected>""#;
    let server = serve(&["--pool", "2", "--acquire-timeout", "off", "--statement", sql]).await;
    let slow = format!("GET {}", Route::Slow { ms: 600_000, label: Some(label.into()) });
    let _clients =
        [send(server.public, &slow, "host: test").await, send(server.public, "GET /work", "host: test").await];
    let browser = Browser::open(&page(server), LAPTOP).await;
    browser.wait_until("document.querySelectorAll('.in-sql').length == 2").await;
    let _waiter = send(server.public, "GET /fast", "host: test").await;
    // These statements never end, so the pool is soon stuck, and the server is asked why.
    browser.wait_until("$('#investigation')?.innerText.includes('2 running SQL, waiting on Timeout: PgSleep')").await;
    let text = browser.eval("$('#connections').innerText + $('#holders').innerText").await.to_string();
    assert!(text.matches(label).count() >= 2 && text.contains("</td><script>"), "{text}");
    assert_eq!(browser.eval("$('#injected') === null").await, true);

    browser.eval("$('#holders').scrollIntoView(), getSelection().selectAllChildren($('#holders tbody tr'))").await;
    // The diagnosis above may gain or lose a line. The browser then scrolls to keep the table where it was.
    let place = "$('#holders').getBoundingClientRect().top";
    let reading = &format!("[{place}, getSelection().toString()]");
    let before = browser.eval(reading).await;
    assert!(
        browser.eval("scrollY > 300").await == true && before[1].as_str().unwrap().contains("queries.rs"),
        "{before}"
    );
    for _ in 0..2 {
        let drawn = browser.eval("$('#connections').innerText").await;
        browser.wait_until(&format!("$('#connections').innerText != {drawn}")).await;
    }
    let has_stayed = format!("Math.abs({place} - {}) < 2", before[0]);
    assert!(browser.eval(&has_stayed).await == true && browser.eval(reading).await[1] == before[1]);

    browser.eval("getSelection().removeAllRanges()").await;
    browser.wait_until(&format!("!$('.frozen') && {has_stayed}")).await;
}

#[tokio::test]
async fn a_long_label_widens_nothing_and_chart_text_is_readable() {
    let server = serve(&[]).await;
    let _client = send(
        server.public,
        &format!("GET {}", Route::Slow { ms: 600_000, label: Some("W".repeat(200)) }),
        "host: test",
    )
    .await;
    for screen in [LAPTOP, PHONE] {
        let browser = Browser::open(&page(server), screen).await;
        browser.wait_until("$('#holders').innerText.includes('WWW')").await;
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth").await, true);
        let heights = "[...document.querySelectorAll('svg text')].map((text) => text.getBoundingClientRect().height)";
        let smallest = browser.eval(&format!("Math.min(...{heights}.filter((height) => height > 0))")).await;
        assert!(smallest.as_f64().unwrap() >= 12.0, "{smallest} px at {screen:?}");
    }
}
