# The originals alone
{}
