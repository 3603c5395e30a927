import pytest

from fvrepro.study import evaluation


@pytest.fixture
def computed_jobs(monkeypatch):
    """The jobs that this process computed, as opposed to loading their results from the cache."""
    jobs, score_fold = [], evaluation.score_fold

    def record_and_score(job, data):
        jobs.append(job)
        return score_fold(job, data)

    monkeypatch.setattr(evaluation, "score_fold", record_and_score)
    return jobs
