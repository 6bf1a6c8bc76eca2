from .evaluation.measures import count_copies as count_copies
from .evaluation.measures import nearest_distances as nearest_distances
from .evaluation.measures import thesis_scores as thesis_scores
from .evaluation.measures import within_between as within_between
from .cohort import Cohort as Cohort
from .cohort import cohort_from as cohort_from
from .cohort import open_cohort as open_cohort
from .sites import Sites as Sites
