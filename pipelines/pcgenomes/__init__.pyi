from .evaluation.measures import count_copies as count_copies
from .evaluation.measures import nearest_distances as nearest_distances
from .evaluation.measures import thesis_scores as thesis_scores
from .evaluation.measures import within_between as within_between
