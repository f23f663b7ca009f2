import pytest

from hack.browser import LAUNCH, dashboard


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**LAUNCH)


@pytest.fixture
def page(chromium):
    """It fails the test if a script throws, the page's policy is broken, or a dialog opens."""
    troubles = []
    with chromium.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(90_000)
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message.text))
        yield page
    assert troubles == []


@pytest.fixture(scope="module")
def link():
    with dashboard() as link:
        yield link


@pytest.fixture
def home(ns, link, page):
    """The namespace's address on the dashboard, with the browser logged in."""
    page.goto(address := link.replace("/?", f"/ns/{ns.name}?"))
    return address.partition("?")[0]


def click(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).first.click()


def log_in(page, token):
    page.get_by_label("Kubernetes token").fill(token)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Log out").wait_for()


@pytest.fixture(scope="module")
def shared():
    """The address of a dashboard for a team. Its kubeconfig is an administrator's, none of whose rights may show."""
    with dashboard("--shared") as port:
        yield f"http://127.0.0.1:{port}"
