"""What a person does in a browser."""


def click(locator):
    """Then wait for the next page's styles and scripts, and take the pointer off it.

    A live page is held rather than move the button or the delivery that the pointer rests on.
    """
    locator.click()
    locator.page.wait_for_load_state()
    locator.page.mouse.move(0, 0)


def press(page, name):
    click(page.get_by_role("button", name=name, exact=True))


def follow(page, name):
    click(page.get_by_role("link", name=name).first)
