"""Send events through flaky receivers while workers and the database fail, then check the promises."""
