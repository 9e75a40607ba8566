//! The live page in a browser.

use pgweir::Cause;
use pgweir_server::{Addresses, EXPERIMENTS, Route};
use tokio::sync::oneshot;

use crate::browser::{Browser, LAPTOP, PHONE};
use crate::support::{MARKUP_LABEL, POSTGRES, gauges_when, get, send, serve, serve_on, starved};

fn page(server: Addresses) -> String {
    format!("http://{}/", server.admin)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_button_leads_to_its_own_diagnosis_and_back_to_healthy() {
    let server = serve(&["--acquire-timeout", "2s"]).await;
    let browser = Browser::open(&page(server), LAPTOP).await;
    // A leak that was put back must not make the next one look like a slow handler.
    let leak_again = EXPERIMENTS.iter().filter(|experiment| experiment.cause == Cause::Leak);
    for experiment in EXPERIMENTS.iter().chain(leak_again) {
        let (button, cause) = (format!("button[value={}]", experiment.name), experiment.cause);
        browser.click(&button).await;
        let evidence = match cause {
            Cause::Healthy => "/[1-9]\\d* requests succeeded and 0 failed/.test($('#experiment').innerText)",
            Cause::Overload => "$('.in-sql') && $('.for-connection i') && $('.for-worker i')",
            Cause::NestedAcquire => "$('.nested')?.innerText.includes('orders.rs:')",
            Cause::Stuck => "/wait for an advisory lock held by .*checkout.rs/.test($('#investigation')?.innerText)",
            _ => "$('.held') && $('.for-connection i')",
        };
        let is_shown = format!("$('{button}').ariaPressed == 'true' && $('#cause').innerText == '{cause}'");
        browser.wait_until(&format!("{is_shown} && !!({evidence})")).await;
        assert_eq!(browser.eval("inView('#diagnosis') && inView('#pool')").await, true, "{cause}");

        browser.click("#buttons :last-child").await;
        browser
            .wait_until("!$('[aria-pressed=true]') && $('#cause').innerText == 'healthy' && !$('#holders td')")
            .await;
        assert_eq!(get(server.public, "/fast").await.status, 200);
        gauges_when(server, |gauges| gauges.acquired == 1 && gauges.workers_busy == 0).await;
    }
}

#[tokio::test]
async fn a_stopped_server_is_plain_wherever_the_page_is_scrolled() {
    let (stop, stopped) = oneshot::channel::<()>();
    let server = serve_on(&POSTGRES.url(), &[], async { stopped.await.unwrap() }).await;
    let browser = Browser::open(&page(server), PHONE).await;
    browser.click("#ask").await;
    browser.wait_until("$('#investigation')?.innerText.includes('no holder waits for a lock')").await;
    let looks_stopped = "inView('#notice') && $('#notice').innerText.startsWith('No answer') \
                         && getComputedStyle($('main')).opacity < 0.5 && $('#buttons button').matches(':disabled')";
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
        format!("fetch('http://{admin}/experiments/leak', {{ method: 'POST', mode: 'no-cors' }}).then(() => true)");
    let browser = Browser::open("about:blank", LAPTOP).await;
    // The public listener stands in for the other site: under another host's name, and on just another port.
    for host in ["localhost", "127.0.0.1"] {
        browser.go_to(&format!("http://{host}:{port}/ping")).await;
        assert_eq!(browser.eval(&post).await, true);
    }
    browser.go_to(&format!("http://localhost:{port}/ping")).await;
    browser.eval(&format!("fetch('http://{public}/buggy/job?items=0', {{ mode: 'no-cors' }}).then(() => true)")).await;
    assert!(!get(admin, "/readings").await.body.contains("data-running"));
    assert_eq!(get(admin, "/gauges").await.json()["active"], 0);

    browser.go_to(&page(server)).await;
    browser.eval(&post).await;
    gauges_when(server, |gauges| gauges.active > 0).await;
}

#[tokio::test]
async fn a_refresh_keeps_the_scroll_position_and_the_selection_and_markup_stays_text() {
    let (server, _clients) = starved(&[]).await;
    let browser = Browser::open(&page(server), LAPTOP).await;
    // These statements never end, so the pool is soon stuck, and the server is asked why.
    browser.wait_until("$('#investigation')?.innerText.includes('2 running SQL, waiting on Timeout: PgSleep')").await;
    let text = browser.eval("$('#pool').innerText + $('#holders').innerText").await.to_string();
    assert!(text.matches(MARKUP_LABEL).count() == 2 && text.contains("</td><script>"), "{text}");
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
        let drawn = browser.eval("$('#pool').innerText").await;
        browser.wait_until(&format!("$('#pool').innerText != {drawn}")).await;
    }
    let has_stayed = format!("Math.abs({place} - {}) < 2", before[0]);
    assert!(browser.eval(&has_stayed).await == true && browser.eval(reading).await[1] == before[1]);

    browser.eval("getSelection().removeAllRanges()").await;
    browser.wait_until(&format!("!$('.frozen') && {has_stayed}")).await;
}

#[tokio::test]
async fn a_long_label_widens_nothing_and_chart_text_is_readable() {
    let server = serve(&[]).await;
    let _client =
        send(server.public, &format!("GET {}", Route::Slow { ms: 600_000, label: Some("W".repeat(200)) })).await;
    for screen in [LAPTOP, PHONE] {
        let browser = Browser::open(&page(server), screen).await;
        browser.wait_until("$('#holders').innerText.includes('WWW')").await;
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth").await, true);
        let heights = "[...document.querySelectorAll('svg text')].map((text) => text.getBoundingClientRect().height)";
        let smallest = browser.eval(&format!("Math.min(...{heights}.filter((height) => height > 0))")).await;
        assert!(smallest.as_f64().unwrap() >= 12.0, "{smallest} px at {screen:?}");
    }
}
